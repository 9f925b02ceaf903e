"""Compare ringload's throughput with that of other loaders.

Contenders alternate round by round, each measurement in a fresh process. A machine's speed
drifts, so ratios are taken within a round and their median is reported. The exit status is 1 if a
contender could not be measured; a missed target is a result, not a failure.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

from rich.console import Console
from rich.table import Table

from environments import CONTENDERS, Environment, ensure_environment
from machine import describe_machine
from workload_files import read_through
from workloads import FASTEST_PEER, WORKLOADS, Workload, files_for

PEERS = [name for name in CONTENDERS if name != "ringload"]
START_UP_LIMIT_SECONDS = 120
# On photos, these stand for a first epoch, and would be faster in a second.
FIRST_EPOCH = ("ringload", "ringload-native", "ringload-folder", "ringload-alone")


class MeasurementError(Exception):
    """A contender crashed, hung or delivered the wrong batches."""


def parse_arguments() -> argparse.Namespace:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ringload-bench"
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"default: {' '.join(WORKLOADS)}")
    add(
        "--data",
        type=Path,
        default=os.environ.get("RINGLOAD_DATA") or None,
        metavar="DIR",
        help="the folder that holds imagenet/ (default: $RINGLOAD_DATA)",
    )
    add("--rounds", type=int, default=3, metavar="N", help="default: 3")
    add("--seconds", type=float, default=2.0, metavar="S", help="per measurement (default: 2)")
    add("--peers", default=",".join(PEERS), metavar="A,B", help="default: %(default)s")
    add("--workers", type=int, default=2, metavar="N", help="processes or threads (default: 2)")
    add("--json", type=Path, metavar="FILE", help="also write every measurement to this file")
    add(
        "--cache",
        type=Path,
        default=cache,
        metavar="DIR",
        help="where peers are installed (default: %(default)s)",
    )
    args = parser.parse_args()
    args.workloads = args.workloads or list(WORKLOADS)
    args.peers = [name for name in args.peers.split(",") if name]
    for names, known in ((args.workloads, list(WORKLOADS)), (args.peers, PEERS)):
        for name in names:
            if name not in known:
                parser.error(f"unknown name {name!r}; choose from {', '.join(known)}")
    if not (args.rounds > 0 and args.seconds > 0 and args.workers > 0):
        parser.error("--rounds, --seconds and --workers must be positive")
    if args.data is None and any(WORKLOADS[name].prepare for name in args.workloads):
        parser.error("give --data or set RINGLOAD_DATA to the folder that holds imagenet/")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"the folder of {args.json} does not exist")
    return args


def measure(environment: Environment, request: dict[str, Any]) -> Any:
    """Run measure.py on `request` in a fresh process and return its result."""
    with tempfile.TemporaryDirectory() as folder:
        result, log = Path(folder, "result.json"), Path(folder, "log.txt")
        script = Path(__file__).with_name("measure.py")
        with log.open("wb") as output:
            process = subprocess.Popen(
                [environment.python, str(script), json.dumps(request | {"result": str(result)})],
                env=environment.variables,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            process.wait(request["seconds"] + START_UP_LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            raise MeasurementError("timed out") from None
        finally:
            # Workers that lingered would take CPU from the next contender.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if not result.exists():
            ending = "\n".join(log.read_text(errors="replace").splitlines()[-15:])
            raise MeasurementError(f"exit status {process.returncode}\n{ending}")
        return json.loads(result.read_text())


def ratio(ours: list[float], theirs: list[float]) -> float:
    return median(a / b for a, b in zip(ours, theirs, strict=True))


def judge(workload: Workload, rates: dict[str, list[float]]) -> list[dict[str, Any]]:
    """Compare the ratios between contenders with the workload's targets."""
    verdicts = []
    for target, least in workload.targets.items():
        ours, _, against = target.rpartition(" / ")
        ours = ours or "ringload"
        others = [peer for peer in workload.peers if not peer.startswith("ringload")]
        rivals = others if against == FASTEST_PEER else [against]
        ratios = {n: ratio(rates[ours], rates[n]) for n in rivals if {n, ours} <= rates.keys()}
        peer = min(ratios, key=ratios.__getitem__, default=None)
        if peer is None:
            verdict = "not measured"
        elif ratios[peer] < least:
            verdict = "missed"
        else:
            verdict = "met" if len(ratios) == len(rivals) else "met among the peers that ran"
        wanted = f"{ours} at {least:g}x {against}"
        verdicts.append(
            {"wanted": wanted, "peer": peer, "ratio": ratios.get(peer), "verdict": verdict}
        )
    return verdicts


def run_workload(name: str, args: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    workload = WORKLOADS[name]
    root, count = scratch, files_for(args.workers, args.seconds)
    if workload.prepare:
        root = workload.prepare(args.data, scratch, count)
    request = {
        "workload": name,
        "root": str(root),
        "workers": args.workers,
        "seconds": args.seconds * workload.times_longer,
    }

    contenders = ["ringload", *(peer for peer in workload.peers if peer in args.peers)]
    rates: dict[str, list[float]] = {contender: [] for contender in contenders}
    versions, failures = {}, {}
    for number in range(args.rounds):
        # Reversing every other round keeps a steady drift from favouring one position.
        for contender in list(rates)[:: -1 if number % 2 else 1]:
            label = f"{name}, round {number + 1}, {contender}"
            if workload.prepare:
                read_through(scratch / "imagenet" if "-folder" in contender else root)
            if (converted := Path(f"{root}-cache")).exists() and contender == "datasets":
                read_through(converted)
            try:
                result = measure(
                    ensure_environment(contender, args.cache.resolve()),
                    request
                    | {
                        "module": CONTENDERS[contender].module,
                        "variant": contender.partition("-")[2],
                    },
                )
                taken = result["rate"] * (workload.warm_up_seconds + request["seconds"])
                if (
                    name.startswith(("train", "eval"))
                    and contender in FIRST_EPOCH
                    and taken > count
                ):
                    raise MeasurementError(
                        "it reached a second epoch. Raise FILES_PER_WORKER_SECOND."
                    )
            except (MeasurementError, subprocess.CalledProcessError) as error:
                print(f"{label} failed: {error}", file=sys.stderr)
                failures[contender] = str(error)
                del rates[contender]
                continue
            print(f"{label}: {result['rate']:,.0f} samples/s", file=sys.stderr)
            rates[contender].append(result["rate"])
            versions[contender] = result["versions"]

    ratios = {
        peer: ratio(rates["ringload"], rounds)
        for peer, rounds in rates.items()
        if peer != "ringload" and "ringload" in rates
    }
    return {
        "samples_per_second": rates,
        "ratios": ratios,
        "targets": judge(workload, rates),
        "versions": versions,
        "notes": {each: CONTENDERS[each].note for each in rates if CONTENDERS[each].note},
        "failures": failures,
    }


def print_workload(console: Console, name: str, result: dict[str, Any]) -> None:
    ratios = result["ratios"]
    table = Table(name, box=None)
    for heading in ("samples/s", "range", "ringload is"):
        table.add_column(heading, justify="right")
    table.add_column()
    for contender, rounds in result["samples_per_second"].items():
        table.add_row(
            contender,
            f"{median(rounds):,.0f}",
            f"{min(rounds):,.0f} to {max(rounds):,.0f}",
            f"{ratios[contender]:.2f}x" if contender in ratios else "",
            result["notes"].get(contender, ""),
        )
    for contender in result["failures"]:
        table.add_row(contender, "failed")
    console.print(table)
    for target in result["targets"]:
        reached = f" ({target['ratio']:.2f}x {target['peer']})" if target["peer"] else ""
        console.print(f" target {target['wanted']}: {target['verdict']}{reached}")
    console.print()


def main() -> int:
    args = parse_arguments()
    console = Console(markup=False, highlight=False, width=100)
    results: dict[str, dict[str, Any]] = {}
    setup = describe_machine() | {
        "workers": args.workers,
        "rounds": args.rounds,
        "seconds": args.seconds,
    }
    with tempfile.TemporaryDirectory(prefix="ringload-bench-") as scratch:
        for name in args.workloads:
            results[name] = run_workload(name, args, Path(scratch))
            print_workload(console, name, results[name])
            if args.json:
                report = {"setup": setup, "workloads": results}
                args.json.write_text(json.dumps(report, indent=2) + "\n")

    versions = {"setup": setup}
    for result in results.values():
        versions |= result["versions"]
    for name, facts in versions.items():
        console.print(f"{name}: " + ", ".join(f"{key} {value}" for key, value in facts.items()))
    return int(any(result["failures"] for result in results.values()))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except FileNotFoundError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
