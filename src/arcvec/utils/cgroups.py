"""The memory and CPU limits of this process's Linux control groups, which containers, Slurm and systemd set.

`utils.memory` and `utils.threads` combine them with the machine's own resources.
"""

import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path

MEMBERSHIP_PATH = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")

# For cgroup v2 and v1: the limit file, the usage file, and the counters of reclaimable cache in memory.stat.
MEMORY_FILES = (
    ("memory.max", "memory.current", ("active_file", "inactive_file", "slab_reclaimable")),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
)


def read_free_memory() -> float:
    """Return the free bytes of the most restrictive cgroup, or infinity. Reclaimable cache counts as free."""
    free_bytes = math.inf
    for group in _iter_cgroup_directories("memory"):
        for limit_file, usage_file, cache_counters in MEMORY_FILES:
            if limit := _read_integers(group / limit_file):
                usage = sum(_read_integers(group / usage_file))
                counters = dict(line.split() for line in _read_text_or_empty(group / "memory.stat").splitlines())
                reclaimable = sum(int(counters.get(name, 0)) for name in cache_counters)
                free_bytes = min(free_bytes, limit[0] - max(0, usage - reclaimable))
    return free_bytes


@cache  # Every query calls this function.
def read_cpu_quota() -> float:
    """Return the CPU quota of the most restrictive cgroup in cores, or infinity."""
    cores = math.inf
    for group in _iter_cgroup_directories("cpu"):
        version_1 = _read_integers(group / "cpu.cfs_quota_us") + _read_integers(group / "cpu.cfs_period_us")
        match _read_integers(group / "cpu.max") or version_1:
            case [quota, period]:
                cores = min(cores, quota / period)
    return cores


def _iter_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroup and its ancestors. A container may expose only the root."""
    for line in _read_text_or_empty(MEMBERSHIP_PATH).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers:  # cgroup v2 has one hierarchy for all controllers.
            root = CGROUP_ROOT
        elif controller in controllers.split(","):
            root = CGROUP_ROOT / controller
        else:
            continue
        group = Path(name.lstrip("/"))
        yield from (root / ancestor for ancestor in (group, *group.parents))


def _read_integers(path: Path) -> list[int]:
    """Return the non-negative integers in `path`. This skips "max" and "-1", which mean no limit."""
    return [int(token) for token in _read_text_or_empty(path).split() if token.isdigit()]


def _read_text_or_empty(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
