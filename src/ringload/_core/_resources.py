"""How many cores, how much memory and how many descriptors this process may use."""

import errno
import math
import os
import re
import resource
from collections.abc import Iterator
from pathlib import Path

from ringload._core._launchers import launcher_cores, local_ranks

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def default_workers() -> int:
    """This rank's share of the cores that affinity and the cgroup quota allow."""
    own, ranks = os.sched_getaffinity(0), local_ranks()
    shares = [len(own), *(quota // ranks.size for quota in _quotas())]
    if ranks.size > 1:
        shares.append(_job_cores(own, ranks.variable) // ranks.size)
        per_task = os.environ.get("SLURM_CPUS_PER_TASK", "")
        if ranks.variable.startswith("SLURM") and per_task.isdecimal():
            shares.append(int(per_task))
    return max(1, min(shares))


def _job_cores(own: set[int], variable: str) -> int:
    """The cores of all ranks on this machine: more than `own`, if each is bound to a part."""
    lists = [launcher_cores(variable)]
    for folder in _cgroup_folders("cpuset"):
        lists.append(_read(folder / "cpuset.cpus.effective") or _read(folder / "cpuset.cpus"))
    sizes = [len(cores) for cores in map(_listed_cores, lists) if cores >= own]
    return min(sizes, default=max(os.cpu_count() or 1, len(own)))


def _listed_cores(text: str) -> set[int]:
    spans = re.findall(r"(\d+)(?:-(\d+))?", text)
    return {core for first, last in spans for core in range(int(first), int(last or first) + 1)}


def _quotas() -> Iterator[int]:
    """The CPU quota of our cgroup and of each above it, in cores rounded up."""
    for folder in _cgroup_folders("cpu"):
        words = _read(folder / "cpu.max").split() or [
            _read(folder / "cpu.cfs_quota_us").strip(),
            _read(folder / "cpu.cfs_period_us").strip(),
        ]
        if len(words) == 2 and all(word.isdecimal() for word in words):
            yield math.ceil(int(words[0]) / int(words[1]))


def available_memory() -> int:
    """What the machine and every cgroup above us can still give, counting file cache as free."""
    amounts = [1024 * _entries(Path("/proc/meminfo")).get("MemAvailable:", 1 << 52)]
    for folder in _cgroup_folders("memory"):
        for names in (("max", "current", ""), ("limit_in_bytes", "usage_in_bytes", "total_")):
            limit, used = (_read(folder / f"memory.{name}").strip() for name in names[:2])
            if limit.isdecimal() and used.isdecimal():
                usage = _entries(folder / "memory.stat")
                cache = sum(usage.get(f"{names[2]}{age}_file", 0) for age in ("active", "inactive"))
                amounts.append(int(limit) - int(used) + cache)
    return max(0, min(amounts))


def private_memory(pid: int) -> int:
    """What a process shares with no other, or 0 if it cannot be told."""
    return 1024 * _entries(Path(f"/proc/{pid}/smaps_rollup")).get("Private_Dirty:", 0)


def memory_report() -> str:
    return f"{available_memory() / 2**20:,.0f} MiB are available"


def shortage_behind(error: BaseException) -> str | None:
    """The sizes and the remedy, if an error or one that it wraps is from a lack of resources."""
    seen: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and not any(link is earlier for earlier in seen):
        if remedy := _shortage(link):
            return remedy
        seen.append(link)
        link = link.__cause__ or link.__context__
    return None


def _shortage(error: BaseException) -> str | None:
    number = getattr(error, "errno", None)
    if number in (errno.EMFILE, errno.ENFILE):
        return (
            f"A process may have {resource.getrlimit(resource.RLIMIT_NOFILE)[0]:,} open files, and "
            "a loader takes about 5, and 2 for each worker. Raise `ulimit -n`, or close some."
        )
    # torch and Pillow have no exception type for it.
    in_words = isinstance(error, RuntimeError | OSError) and re.search(
        r"can't allocate memory|^out of memory", str(error)
    )
    if isinstance(error, MemoryError) or number == errno.ENOMEM or in_words:
        space = resource.getrlimit(resource.RLIMIT_AS)[0]
        cap = (
            ""
            if space == resource.RLIM_INFINITY
            else f", within `ulimit -v` of {space >> 20:,} MiB"
        )
        return f"Of memory, {memory_report()}{cap}. Lower batch_size or num_workers."
    return None


def _entries(path: Path) -> dict[str, int]:
    lines = (line.split() for line in _read(path).splitlines())
    return {words[0]: int(words[1]) for words in lines if words[1:] and words[1].isdecimal()}


def _cgroup_folders(controller: str) -> Iterator[Path]:
    for line in _read(_OWN_CGROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(group.lstrip("/"))
            for part in (relative, *relative.parents):
                yield _CGROUP_ROOT / controllers / part


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
