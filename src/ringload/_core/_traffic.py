"""What this process has asked of remote storage. Any thread adds to it, and the worker books it."""

import os
from collections import deque

from ringload._native.meter import Event

# Outside a worker nobody books them.
_MAX_UNBOOKED = 1 << 14

unbooked: deque[tuple[Event, int]] = deque(maxlen=_MAX_UNBOOKED)
os.register_at_fork(after_in_child=unbooked.clear)


def note(event: Event, number: int = 1) -> None:
    unbooked.append((event, number))
