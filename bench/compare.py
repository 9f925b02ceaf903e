"""Compare this checkout's throughput with that of a commit, such as the last release.

The commit is built beside the checkout. For each workload, one process runs on either build, and
the two take short turns while the other is stopped, so that a drifting machine slows both alike.
The exit status is 1 if a median ratio is below --least.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median, quantiles

from workload_files import read_through
from workloads import WORKLOADS, files_for

BENCH = Path(__file__).resolve().parent
ANSWER_LIMIT_SECONDS = 120
LEAD_SHARE = 0.25  # Of a turn. It empties what was prefetched, which would count as free.


def parse_arguments() -> argparse.Namespace:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ringload-bench"
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("commit", metavar="COMMIT")
    add(
        "workloads",
        nargs="*",
        metavar="WORKLOAD",
        help="also with a variant, as in train:indexed or arrays:import (default: all plain ones)",
    )
    add("--data", type=Path, default=os.environ.get("RINGLOAD_DATA") or None, metavar="DIR")
    add("--pairs", type=int, default=3, metavar="N", help="of fresh processes (default: 3)")
    add("--turns", type=int, default=6, metavar="N", help="for each process (default: 6)")
    add("--seconds", type=float, default=0.6, metavar="S", help="for each turn (default: 0.6)")
    add("--workers", type=int, default=2, metavar="N", help="default: 2")
    add("--least", type=float, default=0.97, metavar="RATIO", help="default: 0.97")
    add("--cache", type=Path, default=cache, metavar="DIR", help="default: %(default)s")
    args = parser.parse_intermixed_args()
    args.workloads = args.workloads or [n for n, each in WORKLOADS.items() if each.is_released]
    for name, _, variant in (each.partition(":") for each in args.workloads):
        if name not in WORKLOADS:
            parser.error(f"unknown workload {name!r}; choose from {', '.join(WORKLOADS)}")
        if variant and f"ringload-{variant}" not in WORKLOADS[name].peers:
            parser.error(f"{name} has no variant {variant!r}")
        if args.data is None and WORKLOADS[name].prepare:
            parser.error("give --data or set RINGLOAD_DATA to the folder that holds imagenet/")
    if args.turns < 2 or min(args.pairs, args.seconds, args.workers) <= 0:
        parser.error("--turns must be at least 2, and --pairs, --seconds and --workers positive")
    return args


def installed(commit: str, cache: Path) -> Path:
    """The folder with that commit's build. It shares this environment's other packages."""
    git = ["git", "-C", str(BENCH.parent)]
    name = subprocess.check_output(
        [*git, "rev-parse", "--verify", f"{commit}^{{commit}}"], text=True
    )
    site = cache.resolve() / f"commit-{name[:12]}-{sys.implementation.cache_tag}"
    if not site.exists():
        site.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=site.parent) as folder:
            archive = subprocess.check_output([*git, "archive", name.strip()])
            subprocess.run(["tar", "-xC", folder], input=archive, check=True)
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
            subprocess.run([*pip, "--target", f"{folder}/site", folder], check=True)
            Path(folder, "site").rename(site)
    return site


class Runner:
    """A process that runs a workload on one build. It and its workers run only during `turn`."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def answer(self) -> str:
        assert self._process.stdout
        ready = select.select([self._process.stdout], [], [], ANSWER_LIMIT_SECONDS)[0]
        if not (ready and (line := self._process.stdout.readline())):
            raise ChildProcessError("A workload has failed or hangs.")
        os.killpg(self._process.pid, signal.SIGSTOP)
        return line.strip()

    def turn(self, seconds: float) -> float:
        """Samples a second."""
        os.killpg(self._process.pid, signal.SIGCONT)
        print(seconds * LEAD_SHARE, seconds, file=self._process.stdin, flush=True)
        return float(self.answer())


@contextlib.contextmanager
def running(site: Path, request: dict[str, object]) -> Iterator[Runner]:
    with subprocess.Popen(
        [sys.executable, BENCH / "turns.py", json.dumps(request)],
        env=os.environ | {"PYTHONPATH": str(site)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            runner = Runner(process)
            if not Path(found := runner.answer()).is_relative_to(site):
                raise ChildProcessError(f"Python has imported {found}, and not the one in {site}.")
            yield runner
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def ratios(request: dict[str, object], sites: list[Path], args: argparse.Namespace) -> list[float]:
    """Of the first build's rate to the second's, for each turn."""
    found = []
    for pair in range(args.pairs):
        if WORKLOADS[str(request["workload"])].prepare:
            read_through(Path(str(request["root"])))
        with contextlib.ExitStack() as stack:
            starts = sites[:: -1 if pair % 2 else 1]
            runners = {site: stack.enter_context(running(site, request)) for site in starts}
            for turn in range(args.turns):
                order = starts[:: -1 if turn % 2 else 1]
                rates = {site: runners[site].turn(args.seconds) for site in order}
                found.append(rates[sites[0]] / rates[sites[1]])
    return found


def main() -> int:
    args = parse_arguments()
    sites = [BENCH.parent / "src", installed(args.commit, args.cache)]
    print(f"{'workload':<20} ratio  middle half of {args.pairs * args.turns} turns")
    slower = False
    with tempfile.TemporaryDirectory(prefix="ringload-bench-") as scratch:
        roots: dict[str, Path] = {}
        for each in args.workloads:
            name, _, variant = each.partition(":")
            if name not in roots:
                count = files_for(args.workers, args.turns * args.seconds * (1 + LEAD_SHARE))
                prepare = WORKLOADS[name].prepare
                roots[name] = prepare(args.data, Path(scratch), count) if prepare else Path(scratch)
            request = {
                "workload": name,
                "root": str(roots[name]),
                "workers": args.workers,
                "variant": variant,
                "module": "ringload_torch" if variant in ("import", "native") else "ringload",
            }
            found = ratios(request, sites, args)
            low, _, high = quantiles(found)
            mark = "  slower" if median(found) < args.least else ""
            slower |= bool(mark)
            print(f"{each:<20} {median(found):5.2f}  {low:.2f} to {high:.2f}{mark}", flush=True)
    return int(slower)


if __name__ == "__main__":
    for number in signal.SIGTERM, signal.SIGHUP:  # A stopped runner would never end by itself.
        signal.signal(number, signal.default_int_handler)
    try:
        sys.exit(main())
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
