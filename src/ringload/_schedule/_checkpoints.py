"""A loader's state as JSON, and the checks that it fits the loader that takes it.

Version 1 has these keys. Anything that a release has written must go on loading.

    version, epoch, origin, position    see `Position`, in which the last is `taken`
    ended       nothing of `epoch` is left
    world_size  of the job that saved it
    dealt       the loader dealt one sampler out to those ranks; may be absent
    processes   over which an iterable may have sharded itself; may be absent
    own_draws   see `Draws.by_rank`; false if absent
    setup       what decides the order; it must match, but "content" and "files" may be absent
    bookmark    how a sampler or a stream finds the place again
"""

from collections.abc import Mapping
from typing import Any

from ringload._core._config import Config
from ringload._core._errors import StateError
from ringload._schedule._progress import Progress
from ringload._schedule._protocol import Schedule
from ringload._schedule._tasks import Position

VERSION = 1

_START_OVER = 'To go on from the start of that epoch instead, call set_epoch(state["epoch"]).'


def setup_of(config: Config, schedule: Schedule) -> dict[str, Any]:
    return {
        "order": schedule.kind,
        "seed": config.seed,
        "shuffle": config.shuffle,
        "steps_per_epoch": bool(config.steps_per_epoch),
        **schedule.setup(),
    }


def capture(progress: Progress, setup: dict[str, Any]) -> dict[str, Any]:
    position, schedule = progress.position, progress.schedule
    ended = bool(position.taken) and (progress.ended or schedule.is_over(position))
    sharing = schedule.sharing()
    return {
        "version": VERSION,
        "epoch": position.epoch,
        "origin": position.origin,
        "position": position.taken,
        "ended": ended,
        "world_size": sharing.world_size,
        "dealt": sharing.deals_sampler,
        "processes": sharing.processes,
        "own_draws": schedule.order.draws.by_rank,
        "setup": dict(setup),
        "bookmark": schedule.bookmark(position, progress.last, ended),
    }


def restore(state: Any, progress: Progress, setup: dict[str, Any]) -> None:
    if not isinstance(state, Mapping) or type(version := state.get("version")) is not int:
        raise StateError("This is not a loader's state. Pass what state_dict() returned.")
    if version != VERSION:
        raise StateError(
            f"The state has version {version}, and this ringload reads {VERSION}. Upgrade ringload."
        )
    schedule = progress.schedule
    try:
        position = Position(state["epoch"], state["origin"], state["position"])
        ended = bool(state["ended"])
        if not all(type(number) is int and 0 <= number < 2**63 for number in position):
            raise ValueError(position)
        _compare(state["setup"], setup, getattr(schedule.order.source, "_state_remedy", ""))
        _check_ranks(state, position, schedule)
        schedule.restore(position, state["bookmark"])
    except StateError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise StateError(f"The state is damaged ({error!r}). Use an earlier checkpoint.") from error
    progress.restore(position, ended)


def _check_ranks(state: Mapping[str, Any], position: Position, schedule: Schedule) -> None:
    if (sharing := schedule.sharing()).is_global:
        return
    then, now = state["world_size"], sharing.world_size
    if then == now or (state.get("dealt") and now == 1):
        now = sharing.processes
        if (then := state.get("processes", now)) == now:
            return
    if position.taken and not state["ended"]:
        raise StateError(
            f"The state is from the middle of an epoch on {then} ranks, and there are now {now}. "
            "A stream, or a sampler that the loader does not shard, can change their number only "
            f"between epochs. {_START_OVER}"
        )
    if not schedule.can_change_ranks(position):
        raise StateError(
            f"The state is from {then} ranks, and there are now {now}. With steps_per_epoch, the "
            "ranks stop inside an iterable or their own samplers, and others cannot find those "
            f"places. Resume on {then} ranks. Or call set_epoch("
            f"{position.epoch + bool(position.taken)}) instead, if some samples may be repeated "
            "and others missed in this pass."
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
