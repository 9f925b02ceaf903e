"""`python -m ringload COMMAND`."""

import sys

from ringload._cli._main import main

if __name__ == "__main__":
    sys.exit(main())
