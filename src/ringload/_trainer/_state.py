"""A loader's state as JSON, and the checks that it fits the loader that takes it.

Version 1 has these keys. Anything that a release has written must go on loading.

    version, epoch, origin, position    see `Place`
    ended       nothing of `epoch` is left
    world_size  of the job that saved it
    dealt       the loader dealt one sampler out to those ranks; may be absent
    setup       what decides the order; it must match
    bookmark    how a sampler or a stream finds the place again
"""

from collections.abc import Mapping
from typing import Any

from ringload._errors import StateError
from ringload._order._ranks import Ranks
from ringload._order._tasks import Place
from ringload._source import fingerprint_of
from ringload._trainer._epochs import Progress
from ringload._worker._job import Job

VERSION = 1

_START_OVER = 'To go on from the start of that epoch instead, call set_epoch(state["epoch"]).'


def setup_of(job: Job) -> dict[str, Any]:
    order, plan = job.order, job.plan
    kind = "batch_sampler" if order.batched else "sampler" if order.sampled else "own"
    setup = {
        "order": "stream" if plan else kind,
        "seed": order.seed,
        "shuffle": order.shuffle,
        "steps_per_epoch": order.carry_on,
        "data": plan.stream._fingerprint() if plan else fingerprint_of(job.source),
    }
    if plan:
        setup["interleave"] = min(plan.stream._lanes(order.shuffle), plan.stream._shards())
        setup["shuffle_bytes"] = plan.window_bytes if order.shuffle else None
    return setup


def _sharing(ranks: Ranks, job: Job) -> int:
    sampled_alone = job.order.sampled and not job.plan and ranks.world_size == 1
    return ranks.processes if sampled_alone else ranks.world_size


def capture(progress: Progress, job: Job, ranks: Ranks, setup: dict[str, Any]) -> dict[str, Any]:
    place, cutting = progress.place, progress.cutting
    ended = bool(place.position) and (progress.ended or cutting.is_over(place))
    return {
        "version": VERSION,
        **place._asdict(),
        "ended": ended,
        "world_size": _sharing(ranks, job),
        "dealt": job.order.sampled and not job.plan and ranks.world_size > 1,
        "setup": dict(setup),
        "bookmark": cutting.bookmark(place, progress.last, ended),
    }


def restore(state: Any, progress: Progress, job: Job, ranks: Ranks, setup: dict[str, Any]) -> None:
    if not isinstance(state, Mapping) or type(version := state.get("version")) is not int:
        raise StateError("This is not a loader's state. Pass what state_dict() returned.")
    if version != VERSION:
        raise StateError(
            f"The state has version {version}, and this ringload reads {VERSION}. Upgrade ringload."
        )
    try:
        place = Place(*(state[name] for name in Place._fields))
        ended, world_size = bool(state["ended"]), state["world_size"]
        if not all(type(number) is int and 0 <= number < 2**63 for number in place):
            raise ValueError(place)
        _compare(state["setup"], setup)
        # Only where we deal out one global order can the rest be dealt out anew.
        per_rank = job.plan or (job.order.sampled and ranks.world_size == 1)
        fits = _sharing(ranks, job) in (world_size, 1 if state.get("dealt") else None)
        if per_rank and place.position and not ended and not fits:
            raise StateError(
                f"The state is from the middle of an epoch on {world_size} ranks, and there are "
                f"now {_sharing(ranks, job)}. A stream, or a sampler that the loader does not "
                f"shard, can change their number only between epochs. {_START_OVER}"
            )
        progress.cutting.restore(place, state["bookmark"])
    except StateError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise StateError(f"The state is damaged ({error!r}). Use an earlier checkpoint.") from error
    progress.restore(place, ended)


def _compare(saved: Mapping[str, Any], setup: dict[str, Any]) -> None:
    for name, now in setup.items():
        if saved[name] == now:
            continue
        if name == "data":
            raise StateError(
                f"The state is for other data: {saved[name]}, where this source has {now}. "
                f"Use the same data, wherever it now lies. {_START_OVER}"
            )
        raise StateError(
            f"The state was saved with {name}={saved[name]!r}, and this loader has {now!r}. "
            f"Make the loader as it was then. {_START_OVER}"
        )
