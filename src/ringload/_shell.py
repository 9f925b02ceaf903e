"""What the commands have in common: progress on a terminal, and errors without tracebacks."""

import sys
from collections.abc import Callable

from rich.console import Console
from rich.progress import Progress

from ringload._errors import RingloadError
from ringload._stats import printable


def progress_bar() -> Progress:
    # A refresh thread would be running while workers fork, and would count as trainer CPU.
    console = Console(stderr=True)
    return Progress(
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not console.is_terminal,
    )


def one_line(error: Exception) -> str:
    """The message, without the worker's traceback."""
    message = str(error).partition("\n\nIn the worker:")[0]
    return printable(" ".join(message.strip().splitlines()))


def exit_status(command: Callable[[], int]) -> int:
    try:
        return command()
    except (RingloadError, OSError, ValueError, ImportError) as error:
        print(f"error: {one_line(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        # Python cleans up and then ends by SIGINT, which is what stops a shell's loop as well.
        sys.excepthook = lambda *_: print("interrupted", file=sys.stderr)
        raise
