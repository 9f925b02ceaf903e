"""What the commands have in common: options, progress, and errors without tracebacks."""

import argparse
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any

from rich.console import Console
from rich.progress import Progress

from ringload._core._errors import RingloadError, printable
from ringload._core._extras import codecs_explained


def _column(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


def _names(text: str) -> list[str]:
    return text.split(",") if text else []


_SWITCH = {"action": argparse.BooleanOptionalAction}

# Arguments of ListFile and ImageFolder.
_SOURCE_OPTIONS: dict[str, dict[str, Any]] = {
    "root": {
        "metavar": "FOLDER",
        "help": "where the image paths of a list or of COCO annotations start",
    },
    "strip_prefix": {"metavar": "FOLDER", "help": "taken off a list's paths, in favour of --root"},
    "image": {"type": _column, "metavar": "COLUMN", "help": "by name, or by position from 0"},
    "label": {
        "type": lambda text: [*map(_column, _names(text))],
        "metavar": "COLUMN[,...]",
        "help": 'or "" for no label',
    },
    "label_as": {"choices": ("number", "class", "tags")},
    "encoding": {"help": "such as cp1252"},
    "delimiter": {"type": lambda text: text.replace(r"\t", "\t").replace(r"\n", "\n")},
    "header": _SWITCH,
    "comments": _SWITCH,
    "skip_lines": {"type": int, "metavar": "N"},
    "extension": {"help": "added to a list's names that have none"},
    "unicode_form": {"choices": ("NFC", "NFD")},
    "classes": {"type": _names, "metavar": "NAME,..."},
    "allow_empty": {"action": "store_true", "help": "count a folder without images as a class"},
    "extensions": {"type": _names, "metavar": "EXT,...", "help": "of a folder's files"},
}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_source_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for a list or a folder, as in ListFile and ImageFolder")
    for name, settings in _SOURCE_OPTIONS.items():
        group.add_argument(_flag(name), default=None, **settings)


def pop_source_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Those that were given."""
    options = {name: arguments.pop(name) for name in _SOURCE_OPTIONS}
    return {name: value for name, value in options.items() if value is not None}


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


def one_line(error: Exception, offers_flags: bool = True) -> str:
    """The message, without the worker's traceback."""
    message = " ".join(str(error).partition("\n\nIn the worker:")[0].strip().splitlines())
    flags = [_flag(name) for name in _SOURCE_OPTIONS if re.search(rf" {name}=", message)]
    if flags and offers_flags:
        message += f" (On the command line: {', '.join(flags)}.)"
    return printable(message)


def exit_status(command: Callable[[], int], offers_flags: bool = True) -> int:
    def show(message: Any, *_: Any, **__: Any) -> None:
        print(f"warning: {one_line(message, offers_flags)}", file=sys.stderr)

    warnings.showwarning = show
    try:
        with codecs_explained():
            status = command()
        sys.stdout.flush()  # A full disk would show only at exit, with a traceback.
        return status
    except (RingloadError, OSError, ValueError, ImportError) as error:
        print(f"error: {one_line(error, offers_flags)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        # Python cleans up and then ends by SIGINT, which is what stops a shell's loop as well.
        sys.excepthook = lambda *_: print("interrupted", file=sys.stderr)
        raise
