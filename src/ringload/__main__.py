"""The `ringload` program, which is also `python -m ringload`."""

import sys

from ringload._cli import _main


def main() -> int:
    if sys.argv[1:2] == ["bench"]:
        from ringload.bench import _cli

        return _cli.main(sys.argv[2:], "ringload bench")
    return _main.main()


if __name__ == "__main__":
    sys.exit(main())
