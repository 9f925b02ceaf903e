"""Arguments, exit status and error messages of `python -m ringload.bench`."""

from __future__ import annotations

import argparse
import json
import math
import signal
import sys
from dataclasses import asdict

import ringload as rl
from ringload.bench import _rounds
from ringload.bench._report import print_report, printable


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m ringload.bench",
        description="Measure the ImageNet training pipeline on a folder of images.",
    )
    add = parser.add_argument
    add("path", nargs="?", metavar="PATH", help="an image folder (default: synthetic JPEGs)")
    add("--batch-size", type=int, default=128, metavar="N", help="default: %(default)s")
    add("--workers", type=int, metavar="N", help="default: chosen from the available cores")
    add("--size", type=int, default=224, metavar="PIXELS", help="crop size (default: %(default)s)")
    add("--seconds", type=float, default=6, metavar="S", help="per loader (default: %(default)s)")
    add("--device", help='deliver torch tensors there, for instance "cuda"')
    add("--step-ms", type=float, default=0, metavar="MS", help="a simulated training step")
    add("--compare", action="store_true", help="also run PyTorch's DataLoader on the same files")
    add("--json", action="store_true", help="print the report as JSON")
    args = parser.parse_args()
    for name in ("batch_size", "size", "seconds"):
        if not 0 < getattr(args, name) < math.inf:
            parser.error(f"--{name.replace('_', '-')} must be a positive number")
    if not 0 <= args.step_ms < math.inf:
        parser.error("--step-ms must be 0 or more")
    if args.workers is not None and args.workers < 0:
        parser.error("--workers must be 0 or more")
    return args


def _summary(error: Exception) -> str:
    """Return the message on one line, without the worker's traceback."""
    message = str(error).partition("\n\nIn the worker:")[0]
    return printable(" ".join(message.strip().splitlines()))


def main() -> int:
    args = _parse_arguments()
    try:
        report = _rounds.run(
            args.path,
            batch_size=args.batch_size,
            workers=args.workers,
            size=args.size,
            seconds=args.seconds,
            compare=args.compare,
            device=args.device,
            step_ms=args.step_ms,
        )
    except (rl.RingloadError, OSError, ValueError, ImportError) as error:
        print(f"error: {_summary(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    if args.json:
        print(json.dumps(asdict(report), indent=2))
    else:
        print_report(report)
    return 0
