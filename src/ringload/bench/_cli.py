"""Arguments and outputs of `ringload bench`, which is also `python -m ringload.bench`."""

import argparse
import json
import math
from dataclasses import asdict
from pathlib import Path

from ringload._cli._common import add_source_options, exit_status, pop_source_options
from ringload._core._version import __version__
from ringload.bench._measure import Duration
from ringload.bench._pipeline import Settings, names_function
from ringload.bench._report import print_report
from ringload.bench._rounds import Extras, run


def _counts(text: str) -> list[int]:
    if not all(part.strip().isdecimal() for part in text.split(",")):
        raise argparse.ArgumentTypeError("--workers must be 0 or more, or a list such as 1,2,4")
    return sorted({int(part) for part in text.split(",")})


def _parse_arguments(arguments: list[str] | None, program: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog=program, description="Measure a loader, and say what limits it."
    )
    add = parser.add_argument
    add("--version", action="version", version=f"ringload {__version__}")
    add(
        "path",
        nargs="?",
        metavar="PATH",
        help="a folder of images, videos or audio files, a list file, shards, a COCO file, a YOLO "
        "folder, or module:function for a function that returns your own loader "
        "(default: synthetic JPEGs)",
    )
    add(
        "--batch-size",
        type=int,
        metavar="N",
        help="default: 128; 16 for detection or audio; 4 for video",
    )
    add("--workers", type=_counts, metavar="N[,N...]", help="several give a recommendation")
    add("--size", type=int, metavar="PIXELS", help="default: 224, or 640 for detection")
    add("--seconds", type=float, default=6, metavar="S", help="per loader (default: %(default)s)")
    add("--steps", type=int, metavar="N", help="time this many batches instead")
    add("--log-interval", type=int, metavar="N", help="print steps a second every N steps")
    add("--device", help='deliver torch tensors there, for instance "cuda"')
    add("--step-ms", type=float, default=0, metavar="MS", help="a simulated training step")
    add("--compare", action="store_true", help="also run PyTorch's DataLoader on the same files")
    add("--json", action="store_true", help="print the report as JSON")
    add("--trace", type=Path, metavar="FILE", help="write a timeline for ui.perfetto.dev")
    add("--html", type=Path, metavar="FILE", help="write the report as one page, with samples")
    add_source_options(parser)
    args = parser.parse_args(arguments)
    args.options = pop_source_options(vars(args))
    args.own = bool(args.path) and names_function(args.path)
    if args.options and (args.own or not args.path):
        parser.error("the options for a list or an image folder need one as PATH")
    for name in ("batch_size", "size", "seconds", "steps", "log_interval"):
        if getattr(args, name) is not None and not 0 < getattr(args, name) < math.inf:
            parser.error(f"--{name.replace('_', '-')} must be a positive number")
    if not 0 <= args.step_ms < math.inf:
        parser.error("--step-ms must be 0 or more")
    if args.compare and len(args.workers or ()) > 1:
        parser.error("--compare takes a single number of --workers")
    for name in ("trace", "html"):
        if (file := getattr(args, name)) and (file.is_dir() or not file.parent.is_dir()):
            parser.error(f"--{name} must be a file in a folder that exists")
    return args


def _run(args: argparse.Namespace) -> int:
    workers = (args.workers or [None])[-1]
    report = run(
        args.path,
        args.options,
        Settings(args.batch_size or 0, workers, args.size or 0, args.device, args.step_ms),
        Duration(args.seconds, args.steps, args.log_interval),
        Extras(args.workers or [], args.compare, args.trace, args.html),
    )
    if args.json:
        print(json.dumps(asdict(report), indent=2))
    else:
        print_report(report)
    return 0


def main(arguments: list[str] | None = None, program: str = "python -m ringload.bench") -> int:
    args = _parse_arguments(arguments, program)
    return exit_status(lambda: _run(args), offers_flags=not args.own)
