"""The commands of the `ringload` program."""

import argparse

from ringload._cli._check import check
from ringload._cli._common import add_source_options, exit_status, pop_source_options
from ringload._cli._doctor import doctor
from ringload._cli._index import index
from ringload._core._version import __version__


def main() -> int:
    parser = argparse.ArgumentParser(prog="ringload")
    parser.add_argument("--version", action="version", version=f"ringload {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    # Only for the help: `__main__.py` hands this command to the layer above.
    commands.add_parser("bench", help="Measure a loader, and say what limits it.")
    for function in (check, index, doctor):
        summary = (function.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(function.__name__, help=summary, description=function.__doc__)
        command.set_defaults(function=function)
        if function is doctor:
            continue
        command.add_argument(
            "path", metavar="PATH", help="a folder of files, a list file, or shards"
        )
        command.add_argument("--workers", type=int, metavar="N", help="default: all usable cores")
        add_source_options(command)
        if function is index:
            command.add_argument("--folder", help="default: $RINGLOAD_CACHE, or ~/.cache/ringload")
    arguments = vars(parser.parse_args())
    if "path" in arguments:
        arguments["options"] = pop_source_options(arguments)
    return exit_status(lambda: arguments.pop("function")(**arguments))
