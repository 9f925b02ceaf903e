"""A loader's state as JSON, and the checks that it fits the loader that takes it.

Version 1 has these keys. Anything that a release has written must go on loading.

    version, epoch, origin, position    see `Place`
    ended       nothing of `epoch` is left
    world_size  of the job that saved it
    dealt       the loader dealt one sampler out to those ranks; may be absent
    processes   over which an iterable may have sharded itself; may be absent
    own_draws   see `Order`; false if absent
    setup       what decides the order; it must match, but "content" and "files" may be absent
    bookmark    how a sampler or a stream finds the place again
"""

from collections.abc import Mapping
from typing import Any

from ringload._core._errors import StateError
from ringload._core._fingerprints import content_of, files_of, fingerprint_of
from ringload._runtime._epochs import Progress
from ringload._runtime._spec import Job
from ringload._schedule._ranks import Ranks
from ringload._schedule._tasks import Cutting, Place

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
        "content": plan.stream._content() if plan else content_of(job.source),
        "files": files_of(job.source),
    }
    if plan:
        setup["interleave"] = min(plan.stream._lanes(order.shuffle), plan.stream._shards())
        setup["shuffle_bytes"] = plan.window_bytes if order.shuffle else None
    return setup


def _sharing(ranks: Ranks, job: Job) -> int:
    sampled_alone = job.order.sampled and not job.plan and ranks.world_size == 1
    return ranks.processes if sampled_alone else ranks.world_size


def _processes(ranks: Ranks, job: Job) -> int:
    iterable = job.plan and job.plan.stream._runs_user_code
    return ranks.processes if iterable and ranks.may_shard_itself else 1


def capture(progress: Progress, job: Job, ranks: Ranks, setup: dict[str, Any]) -> dict[str, Any]:
    place, cutting = progress.place, progress.cutting
    ended = bool(place.position) and (progress.ended or cutting.is_over(place))
    return {
        "version": VERSION,
        **place._asdict(),
        "ended": ended,
        "world_size": _sharing(ranks, job),
        "dealt": job.order.sampled and not job.plan and ranks.world_size > 1,
        "processes": _processes(ranks, job),
        "own_draws": job.order.own_draws,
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
        ended = bool(state["ended"])
        if not all(type(number) is int and 0 <= number < 2**63 for number in place):
            raise ValueError(place)
        _compare(state["setup"], setup, getattr(job.source, "_state_remedy", ""))
        _check_ranks(state, place, progress.cutting, job, ranks)
        progress.cutting.restore(place, state["bookmark"])
    except StateError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise StateError(f"The state is damaged ({error!r}). Use an earlier checkpoint.") from error
    progress.restore(place, ended)


def _check_ranks(
    state: Mapping[str, Any], place: Place, cutting: Cutting, job: Job, ranks: Ranks
) -> None:
    # Where we deal out one global order, the rest can be dealt out anew.
    if not (job.plan or (job.order.sampled and ranks.world_size == 1)):
        return
    then, now = state["world_size"], _sharing(ranks, job)
    if then == now or (state.get("dealt") and now == 1):
        now = _processes(ranks, job)
        if (then := state.get("processes", now)) == now:
            return
    if place.position and not state["ended"]:
        raise StateError(
            f"The state is from the middle of an epoch on {then} ranks, and there are now {now}. "
            "A stream, or a sampler that the loader does not shard, can change their number only "
            f"between epochs. {_START_OVER}"
        )
    if not cutting.can_change_ranks(place, state["bookmark"]):
        raise StateError(
            f"The state is from {then} ranks, and there are now {now}. With steps_per_epoch, the "
            "ranks stop inside an iterable or their own samplers, and others cannot find those "
            f"places. Resume on {then} ranks. Or call set_epoch("
            f"{place.epoch + bool(place.position)}) instead, if some samples may be repeated and "
            "others missed in this pass."
        )


def _compare(saved: Mapping[str, Any], setup: dict[str, Any], remedy: str) -> None:
    def other_data(difference: str) -> StateError:
        return StateError(
            f"The state is for other data: {difference}. Use the same data, wherever it now lies. "
            f"{remedy}{_START_OVER}"
        )

    for name, now in setup.items():
        then = saved.get(name, now) if name in ("content", "files") else saved[name]
        if then == now:
            continue
        if name == "data":
            raise other_data(f"{then}, where this source has {now}")
        if name == "content":
            raise other_data("this source is as large, but has other samples or labels")
        if name != "files":
            raise StateError(
                f"The state was saved with {name}={then!r}, and this loader has {now!r}. "
                f"Make the loader as it was then. {_START_OVER}"
            )
        # Users replace damaged files, so one that is the same will do.
        pairs = [pair for pair in zip(then, now, strict=False) if all(pair)]
        if len(pairs) > 1 and all(old != new for old, new in pairs):
            raise other_data("this source's files have the same names, but other content")
