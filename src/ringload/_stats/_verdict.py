"""From the costs to a diagnosis, a remedy and an estimate.

Each cause is told by what has been measured. The estimate only sizes the remedy.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ringload._stats._costs import Costs
from ringload._stats._stage import Row

_HIDDEN = 0.05  # A loop that waits less than this is not held up.
_DOMINANT, _NOTABLE = 0.4, 0.2
_SATURATED = 0.8  # Of the cores.
_WORTHWHILE = 0.9  # Of the period, with more workers.
_OUTLIER = 10
_MAX_WORKERS = 256

_REMEDIES = {
    "Decode": "If memory allows, put ops.Cache after Decode and a Resize.",
    "DecodeVideo": "Videos that are smaller, or have more key frames, decode faster.",
    "DecodeAudio": "Files that have the model's rate and one channel decode faster.",
    "write": "Smaller samples are cheaper: send uint8, and normalise in device_ops.",
    "Tokenize": "Tokenise beforehand, and read the ids with TokenFile.",
    "parse": "Name only the fields that you need.",
}
_KEEP_LOCALLY = "Keep the data on a local disk with the source's cache=ringload.FileCache(...)"


@dataclass(frozen=True)
class Verdict:
    """`limit` is "unknown", "model", or the `limit` of one of the causes below.

    `workers` would hide the loader, if any number can. `estimates` has samples a second by the
    number of workers, on this rank's cores.
    """

    limit: str
    text: str
    stage: str | None = None
    workers: int | None = None
    estimates: dict[int, float] | None = None


class _Cause(NamedTuple):
    limit: str
    stage: str
    text: str
    wants_workers: bool = False


def judge(costs: Costs | None, wait_share: float) -> Verdict:
    if costs is None or not costs.work:
        return Verdict("unknown", "There have been too few batches to tell what limits the loop.")
    workers = costs.setup.workers
    counts = {*range(1, min(costs.cores, 8) + 1), costs.cores, max(workers, 1), 2 * max(workers, 1)}
    estimates = {count: 1 / costs.expected(count) for count in sorted(counts)}
    hiding = math.ceil(costs.work / max(costs.step, 1e-12))
    needed = hiding if hiding <= _MAX_WORKERS and costs.reading <= costs.step else None
    opening = f"The loop waits {wait_share:.0%} of the time"

    if wait_share < _HIDDEN:
        spare = f" About {_workers(hiding)} would do." if hiding < workers else ""
        text = f"{opening}, so the loader is not the limit: your own step is.{spare}"
        return Verdict("model", text, None, needed, estimates)
    causes = _trainer, _slow_samples, _storage, _stream, _too_few_workers, _busy_machine
    cause = next(filter(None, (find(costs) for find in causes)), None) or _computing(costs)
    text = f"{opening}; {cause.text}"
    if cause.wants_workers:
        text += f" {_outlook(costs, needed)}"
    elif cause.limit in ("storage", "samples", "contention"):
        needed = None
    return Verdict(cause.limit, text, cause.stage, needed, estimates)


def _top(costs: Costs) -> Row:
    """While every core is busy, waiting costs nothing."""
    if _is_saturated(costs):
        return max(costs.stages, key=lambda row: row.cpu_seconds or 0)
    return max(costs.stages, key=lambda row: row.demand)


def _part(costs: Costs, row: Row) -> str:
    return f"{row.name} is {costs.shares[row.name]:.0%} of the workers' time"


def _is_saturated(costs: Costs) -> bool:
    return costs.cores_used > _SATURATED * costs.cores


def _is_crowded_out(costs: Costs) -> bool:
    """The workers queue for cores that the loader itself does not use."""
    is_long = costs.queued > max(_NOTABLE * (costs.work + costs.queued), costs.blocked)
    return is_long and not _is_saturated(costs)


def _is_capped(costs: Costs) -> bool:
    """The readers are the limit once another worker would bring little."""
    return costs.reading * (max(costs.setup.workers, 1) + 0.5) > costs.work


def _is_iterable(costs: Costs) -> bool:
    return _is_capped(costs) and any(row.python and row.name == "read" for row in costs.stages)


def _useful_workers(costs: Costs) -> int | None:
    """How many would make it faster on these cores, if any number would."""
    workers = costs.setup.workers
    filling = math.ceil(costs.cores * costs.work / max(costs.cpu, 1e-12) - 0.25)
    useful = min(filling, max(4 * costs.cores, 4 * workers), _MAX_WORKERS)
    helps = useful > workers and costs.expected(useful) < _WORTHWHILE * costs.expected(workers)
    return useful if helps else None


def _trainer(costs: Costs) -> _Cause | None:
    """The trainer's own work is half of the waiting, or half as much as the workers' work.

    The second case is for a shared core, where the trainer waits even for very quick workers.
    """
    if not costs.setup.workers or costs.handing < min(costs.period - costs.step, costs.work) / 2:
        return None
    name = costs.trainer.name
    remedy = "Larger batches spread that cost." if name == "deliver" else "Make that faster."
    text = f"the workers keep up, but {name} takes time in the trainer's own process. {remedy}"
    return _Cause("trainer", name, text)


def _slow_samples(costs: Costs) -> _Cause | None:
    share = costs.stalled / costs.period
    if share < _NOTABLE or costs.slowest < _OUTLIER * costs.work or _is_crowded_out(costs):
        return None
    text = (
        f"a few slow samples hold up their batches, and workers stand idle behind them for "
        f"{share:.0%} of the time. The slowest took {costs.slowest / costs.work:,.0f} times the "
        "average. Repair or shrink those that are listed."
    )
    return _Cause("samples", _top(costs).name, text)


def _storage(costs: Costs) -> _Cause | None:
    top = _top(costs)
    waits = (top.blocked_seconds or 0) > max(top.demand / 2, _NOTABLE * costs.work)
    if top.name not in costs.reading_stages or not waits or _is_iterable(costs):
        return None
    if _is_saturated(costs) or _is_crowded_out(costs):
        return None
    wants_workers = False
    if costs.cache_is_full:
        remedy = "The FileCache is full: raise its max_bytes, or make room on its disk."
    elif costs.is_remote and costs.has_cache:
        remedy = "The FileCache keeps the data, so later epochs will not wait for the server."
    elif costs.is_remote:
        remedy = f"{_KEEP_LOCALLY}, or move it nearer."
    elif costs.reads_ahead or costs.setup.more_only_queue:
        remedy = (
            "Reads already overlap, so move the data to a faster disk, or keep it in ops.Cache."
        )
    elif _is_capped(costs):
        remedy = (
            f"Only {_workers(costs.setup.readers or 0)} can read at once: raise interleave= or "
            "split the shards, or move the data to a faster disk."
        )
    elif wants_workers := bool(_useful_workers(costs)):
        remedy = "Raise num_workers to overlap the waits, or move the data to a faster disk."
    else:
        remedy = "Move the data to a faster disk."
    blocked = (top.blocked_seconds or 0) / (top.demand + (top.queued_seconds or 0))
    text = f"{_part(costs, top)}, and {blocked:.0%} of that waits for storage. {remedy}"
    return _Cause("storage", top.name, text, wants_workers)


def _stream(costs: Costs) -> _Cause | None:
    readers = costs.setup.readers or 0
    if not _is_capped(costs) or readers >= max(costs.cores, costs.setup.workers, 2):
        return None
    is_compressed = "inflate" in costs.reading_stages
    one = "one gzip stream" if is_compressed else "one stream"
    what = f"{one} is" if readers == 1 else f"{readers} streams are"
    remedy = (
        "Move work from the iterable into ops, which all workers share."
        if _is_iterable(costs)
        else "Split the data into more shards, and let interleave= cover them."
    )
    text = f"{what} the limit, since only one worker can read each. {remedy}"
    return _Cause("stream", "inflate" if is_compressed else "read", text)


def _users_code(costs: Costs, wants_workers: bool) -> _Cause | None:
    top = _top(costs)
    if not top.python or costs.shares[top.name] < _DOMINANT:
        return None
    how = ", mostly blocked" if (top.blocked_seconds or 0) > top.demand / 2 else ""
    remedy = "make it faster, or raise num_workers" if wants_workers else "make it faster"
    text = f"{_part(costs, top)}{how}. That is your code: {remedy}."
    return _Cause("op", top.name, text, wants_workers)


def _too_few_workers(costs: Costs) -> _Cause | None:
    has_free_cores = costs.setup.workers < costs.cores or not _is_crowded_out(costs)
    if _is_saturated(costs) or not has_free_cores or not _useful_workers(costs):
        return None
    text = f"there are too few workers, and {_part(costs, _top(costs))}. Raise num_workers."
    return _users_code(costs, True) or _Cause("workers", _top(costs).name, text, True)


def _busy_machine(costs: Costs) -> _Cause | None:
    if not _is_crowded_out(costs):
        return None
    text = (
        f"the workers wait for a core for {costs.queued / (costs.work + costs.queued):.0%} of "
        f"their time, and the loader gets {costs.cores_used:.1f} of {costs.cores} cores. Other "
        "programs, or your own step, take the rest: stop those, or give the job more cores."
    )
    return _Cause("contention", _top(costs).name, text)


def _computing(costs: Costs) -> _Cause:
    top = _top(costs)
    if costs.threads > max(row.cpu_seconds or 0 for row in costs.stages):
        lacks_cache = costs.is_remote and not costs.has_cache
        remedy = _KEEP_LOCALLY if lacks_cache else "Pack small files into shards"
        text = f"reading ahead takes {costs.threads / costs.cpu:.0%} of the workers' CPU time."
        return _Cause("cores", "read", f"{text} {remedy}, or give the job more cores.")
    remedy = _REMEDIES.get(top.name.rpartition(": ")[2], "Use cheaper ops, or more cores.")
    state = "every usable core is busy" if _is_saturated(costs) else "more workers would not help"
    text = f"{state}, and {_part(costs, top)}. {remedy}"
    return _users_code(costs, False) or _Cause("cores", top.name, text)


def _outlook(costs: Costs, needed: int | None) -> str:
    """Where more workers help."""
    cores, useful = math.ceil(costs.cpu / max(costs.step, 1e-12)), _useful_workers(costs) or 1
    is_short = needed is not None and needed > costs.setup.workers
    if needed and is_short and cores <= costs.cores:
        return f"About {_workers(needed)} would hide it."
    gain = f"With {_workers(useful)}, expect {1 / costs.expected(useful):,.0f} samples a second."
    if needed and is_short:
        gain += f" About {_workers(needed)} would hide it, given {cores} cores."
    return gain


def _workers(count: int) -> str:
    return f"{count} worker{'s' * (count != 1)}"
