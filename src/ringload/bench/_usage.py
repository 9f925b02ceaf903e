"""CPU time and memory of processes, from /proc. A process that has ended counts as zero."""

import contextlib
import os
from pathlib import Path

# Positions in /proc/PID/stat, counted from the field after the command name.
_PARENT, _USER_TICKS, _SYSTEM_TICKS = 1, 11, 12


def _stat(pid: int) -> list[bytes]:
    # The command name may itself hold spaces and parentheses.
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


def descendants() -> list[int]:
    """Return this process's children and theirs: a fork server's workers are grandchildren."""
    children: dict[int, list[int]] = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError, IndexError):
            children.setdefault(int(_stat(pid)[_PARENT]), []).append(pid)
    family = [os.getpid()]
    for pid in family:
        family.extend(children.pop(pid, ()))
    return family[1:]


def cpu_seconds(pids: list[int]) -> float:
    ticks = 0
    for pid in pids:
        with contextlib.suppress(OSError, IndexError):
            fields = _stat(pid)
            ticks += int(fields[_USER_TICKS]) + int(fields[_SYSTEM_TICKS])
    return ticks / os.sysconf("SC_CLK_TCK")


def memory_bytes(pids: list[int]) -> int:
    """Return the sum of proportional set sizes, in which a shared page counts once."""
    kib = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
            kib += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
    return kib * 1024
