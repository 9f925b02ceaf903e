"""Keeping every rank's state of a stream in Accelerate's checkpoints, which hold only one."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any


class RankStates:
    """One for each loader that is prepared, the accelerator's `number`-th. No rank waits for it."""

    def __init__(self, number: int, process: int) -> None:
        self._prefix, self._process = f"ringload_state_{number}_", process
        self._found: list[dict[str, Any]] = []

    def write(self, folder: str, state: Mapping[str, Any]) -> None:
        if state.get("setup", {}).get("order") == "stream":
            Path(folder, f"{self._prefix}{self._process}.json").write_text(json.dumps(state))

    def read(self, folder: str) -> None:
        paths = Path(folder).glob(f"{self._prefix}*.json")
        in_order = sorted(paths, key=lambda path: int(path.stem.removeprefix(self._prefix)))
        self._found = [json.loads(path.read_text()) for path in in_order]

    def completed(self, state: Any) -> Any:
        """The states just read from the same step as this one, or else this one."""
        found, self._found = self._found, []
        if not isinstance(state, Mapping):
            return state
        step = ("epoch", "origin", "position", "world_size")  # A folder may have been used before.
        return [each for each in found if all(each[key] == state.get(key) for key in step)] or state
