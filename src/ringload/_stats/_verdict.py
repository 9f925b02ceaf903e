"""From the counters to a diagnosis, a remedy and an estimate."""

import math
from dataclasses import dataclass

from ringload._stats._stage import Row

_HIDDEN = 0.05  # A loop that waits less than this is not held up.
_DOMINANT = 0.4
_MAX_WORKERS = 256

_REMEDIES = {
    "decode": "If memory allows, put ops.Cache after Decode and a Resize.",
    "write": "Smaller samples are cheaper: send uint8, and normalise in device_ops.",
    "Tokenize": "Tokenise beforehand, and read the ids with TokenFile.",
    "parse": "Name only the fields that you need.",
}


@dataclass(frozen=True)
class Verdict:
    """`limit` is "unknown", "model", "trainer", "stream", "storage", "op", "workers" or "cores".

    `workers` would hide the loader, if any number can. `estimates` has samples a second by the
    number of workers, on this rank's cores.
    """

    limit: str
    text: str
    stage: str | None = None
    workers: int | None = None
    estimates: dict[int, float] | None = None


@dataclass(frozen=True)
class Costs:
    """Seconds for one sample: of each worker stage, of the user's step, and of handing it over."""

    stages: list[Row]
    reading_stages: set[str]
    """The names of those that read the source."""
    step: float
    trainer: Row
    """The dearest part of `next()` that is not waiting."""
    handing: float
    readers: int | None
    """How many workers can read at once, if the source is a stream."""
    cores: int

    @property
    def work(self) -> float:
        return sum(row.demand for row in self.stages)

    @property
    def cpu(self) -> float:
        return sum(row.cpu_seconds or 0 for row in self.stages)

    @property
    def reading(self) -> float:
        """What the stream's readers need for a sample, all of them together."""
        rows = [row for row in self.stages if row.name in self.reading_stages]
        return sum(row.demand for row in rows) / self.readers if self.readers else 0

    def period(self, workers: int) -> float:
        """The tightest of four limits: the trainer, the workers, the cores and the readers."""
        if not workers:
            return self.step + self.handing + self.work
        cores = (self.cpu + self.handing) / self.cores
        return max(self.step + self.handing, self.work / workers, cores, self.reading)


def judge(costs: Costs | None, workers: int, wait_share: float) -> Verdict:
    if costs is None or not costs.work:
        return Verdict("unknown", "There have been too few batches to tell what limits the loop.")
    counts = {*range(1, min(costs.cores, 8) + 1), costs.cores, max(workers, 1), 2 * max(workers, 1)}
    hiding = math.ceil(costs.work / max(costs.step, 1e-12))
    needed = hiding if hiding <= _MAX_WORKERS and costs.reading <= costs.step else None
    estimates = {count: 1 / costs.period(count) for count in sorted(counts)}
    opening = f"The loop waits {wait_share:.0%} of the time"

    if wait_share < _HIDDEN:
        spare = f" About {_workers(hiding)} would do." if hiding < workers else ""
        text = f"{opening}, so the loader is not the limit: your own step is.{spare}"
        return Verdict("model", text, None, needed, estimates)
    limit, stage, text = _diagnose(costs, workers)
    if limit not in ("trainer", "stream"):
        text += f" {_outlook(costs, workers, needed)}"
    return Verdict(limit, f"{opening}; {text}", stage, needed, estimates)


def _diagnose(costs: Costs, workers: int) -> tuple[str, str, str]:
    if workers and costs.handing > max(costs.work / workers, costs.reading) - costs.step:
        name = costs.trainer.name
        remedy = "Larger batches spread that cost." if name == "deliver" else "Make that faster."
        text = f"the workers keep up, but {name} takes time in the trainer's own process. {remedy}"
        return "trainer", name, text

    top = max(costs.stages, key=lambda row: row.demand)
    share = top.demand / costs.work
    blocked = (top.blocked_seconds or 0) / top.demand
    part = f"{top.name} is {share:.0%} of worker time"
    # The readers are the limit once another worker would bring little.
    capped = costs.reading * (max(workers, 1) + 0.5) > costs.work
    rate = f"{1 / costs.reading:,.0f} samples a second" if capped else ""
    if top.name in costs.reading_stages and blocked > 0.5 and share > _DOMINANT:
        remedy = (
            f"Only {_workers(costs.readers or 0)} can read at once: raise interleave= or split the "
            "shards, or move the data to a faster disk."
            if capped
            else "More workers overlap the waits, or move the data to a faster disk."
        )
        return "storage", top.name, f"{part}, and {blocked:.0%} of that waits for storage. {remedy}"
    if capped:
        compressed = "inflate" in costs.reading_stages
        one = "one gzip stream" if compressed else "one stream"
        what = f"{one} is" if costs.readers == 1 else f"{costs.readers} streams are"
        remedy = (
            "Move work from the iterable into ops, which all workers share."
            if any(row.python and row.name == "read" for row in costs.stages)
            else "Split the data into more shards, and let interleave= cover them."
        )
        text = f"{what} the limit, at about {rate}, since only one worker can read each. {remedy}"
        return "stream", "inflate" if compressed else "read", text
    if top.python and share > _DOMINANT:
        how = ", mostly blocked" if blocked > 0.5 else ""
        return "op", top.name, f"{part}{how}. That is your code: make it faster, or add workers."
    if costs.period(max(workers, 1) + 1) < 0.97 * costs.period(workers) or workers < costs.cores:
        return "workers", top.name, f"there are too few workers, and {part}. Raise num_workers."
    remedy = _REMEDIES.get(top.name, "")
    return "cores", top.name, f"every usable core is busy, and {part}. {remedy}".rstrip()


def _outlook(costs: Costs, workers: int, needed: int | None) -> str:
    cores = math.ceil(costs.cpu / max(costs.step, 1e-12))
    if needed and needed > workers and cores <= costs.cores:
        return f"About {_workers(needed)} would hide it."
    useful = min(
        math.ceil(costs.cores * costs.work / max(costs.cpu, 1e-12) - 0.25), 4 * costs.cores
    )
    parts = []
    if needed and needed > workers:
        parts.append(
            f"About {_workers(needed)} would hide it, given {cores} cores; "
            f"this rank has {costs.cores}."
        )
    if useful > workers and costs.period(useful) < 0.97 * costs.period(workers):
        parts.append(
            f"With {_workers(useful)}, expect {1 / costs.period(useful):,.0f} samples a second."
        )
    return " ".join(parts) or "More workers would not help here."


def _workers(count: int) -> str:
    return f"{count} worker{'s' * (count != 1)}"
