"""A loader's state as JSON, and the checks that it fits the loader that takes it.

A state has these keys. Anything that a release has written must go on loading. A stream's has
version 2, for its bookmark, and any other has version 1.

    version, epoch, origin, position    see `Position`, in which the last is `taken`
    ended       nothing of `epoch` is left
    world_size  of the job that saved it
    dealt       the loader dealt one sampler out to those ranks; may be absent
    processes   over which an iterable may have sharded itself; may be absent
    own_draws   see `Draws.by_rank`; false if absent
    setup       what decides the order; it must match, but some keys may be absent
    bookmark    how a sampler or a stream finds the place again
"""

from collections.abc import Mapping, Sequence
from typing import Any

from ringload._core._config import Config
from ringload._core._errors import StateError
from ringload._core._iterables import WHOLE_ITERABLE
from ringload._schedule._progress import Progress
from ringload._schedule._protocol import START_OVER, Saved, Schedule
from ringload._schedule._tasks import Position

VERSIONS = (1, 2)

_ABSENT_FROM_SOME = ("content", "files", "names")
_SAME_ON_ALL_RANKS = ("version", "epoch", "origin", "position", "world_size", "setup")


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
        "version": schedule.state_version,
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


def states_in(given: Any, process: int, processes: int) -> list[Mapping[str, Any]]:
    """One rank's state, or a list of them. This process's own comes first, if it has one."""
    states = list(given) if isinstance(given, list | tuple) else [given]
    for state in states or [None]:
        if not isinstance(state, Mapping) or type(version := state.get("version")) is not int:
            raise StateError(
                "This is not a loader's state. Pass what state_dict() returned, or a list of that "
                "from all ranks."
            )
        if version not in VERSIONS:
            raise StateError(
                f"The state has version {version}, and this ringload reads up to {VERSIONS[-1]}. "
                "Upgrade ringload."
            )
    own = process if len(states) == processes else 0
    return [states[own], *states[:own], *states[own + 1 :]]


def reads_iterable_whole(state: Mapping[str, Any]) -> bool:
    setup = state.get("setup")
    return isinstance(setup, Mapping) and setup.get("data") == WHOLE_ITERABLE


def restore(states: Sequence[Mapping[str, Any]], progress: Progress, setup: dict[str, Any]) -> None:
    schedule, state = progress.schedule, states[0]
    try:
        position = Position(state["epoch"], state["origin"], state["position"])
        ended = bool(state["ended"])
        if not all(type(number) is int and 0 <= number < 2**63 for number in position):
            raise ValueError(position)
        _compare(state["setup"], setup, getattr(schedule.order.source, "_state_remedy", ""))
        _check_ranks(state, position, schedule)
        if not _is_sharded_by_user(state, schedule):
            _check_alike(states)
        bookmarks = [each["bookmark"] for each in states]
        saved = Saved(state["version"], position, ended, state["world_size"], bookmarks)
        position = schedule.resume(saved)
    except StateError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise StateError(f"The state is damaged ({error!r}). Use an earlier checkpoint.") from error
    progress.restore(position, ended)


def _is_sharded_by_user(state: Mapping[str, Any], schedule: Schedule) -> bool:
    """Each process then has data and a position of its own."""
    return state["world_size"] == 1 and schedule.order.ranks.world_size == 1


def _check_alike(states: Sequence[Mapping[str, Any]]) -> None:
    for name in _SAME_ON_ALL_RANKS:
        if any(state[name] != states[0][name] for state in states):
            raise StateError(
                f"The states differ in their {name}. Pass those that all ranks of one job have "
                "saved after the same step."
            )


def _check_ranks(state: Mapping[str, Any], position: Position, schedule: Schedule) -> None:
    if (sharing := schedule.sharing()).is_global:
        return
    then, now = state["world_size"], sharing.world_size
    if then == now or sharing.hands_over or (state.get("dealt") and now == 1):
        now = sharing.processes
        if (then := state.get("processes", now)) == now:
            return
    if position.taken and not state["ended"]:
        raise StateError(
            f"The state is from the middle of an epoch on {then} ranks, and there are now {now}. "
            "An iterable or a sampler that the loader does not shard can change their number only "
            f"between epochs. {START_OVER}"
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
            f"{remedy}{START_OVER}"
        )

    # Damage changes sizes and content, so a loader that is to pass over it goes by the names.
    ignored = ("data", "content") if setup.get("skips_damage") and "names" in saved else ()
    if saved["order"] == setup["order"] and saved.get("pipeline") != setup.get("pipeline"):
        then, now = (each.get("pipeline") or "one source" for each in (saved, setup))
        raise StateError(
            f"The state was saved with {then}, and this loader has {now}. "
            f"Give it the same mixes, weights and filters. {START_OVER}"
        )
    for name, now in setup.items():
        if name in (*ignored, "pipeline", "skips_damage"):
            continue
        if (then := saved.get(name, now) if name in _ABSENT_FROM_SOME else saved[name]) == now:
            continue
        if name in ("data", "names"):
            raise other_data(f"{then}, where this source has {now}")
        if name == "content":
            raise other_data("this source is as large, but has other samples or labels")
        if name != "files":
            raise StateError(
                f"The state was saved with {name}={then!r}, and this loader has {now!r}. "
                f"Make the loader as it was then. {START_OVER}"
            )
        # Users replace damaged files, so one that is the same will do.
        pairs = [pair for pair in zip(then, now, strict=False) if all(pair)]
        if len(pairs) > 1 and all(old != new for old, new in pairs):
            raise other_data("this source is as large, but its files or rows have other content")
