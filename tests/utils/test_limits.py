import os
import resource
from contextlib import contextmanager

import psutil
import pytest

import arcvec
from arcvec.backends import open_backend
from arcvec.utils import cgroups
from arcvec.utils.memory import get_available_memory

MB = 10**6


@pytest.fixture
def write_cgroup_files(tmp_path, monkeypatch):
    """Simulate a machine with eight cores, and yield a function that writes its cgroup files."""
    monkeypatch.setattr(cgroups, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "MEMBERSHIP_PATH", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))

    def write_files(files):
        cgroups.read_cpu_quota.cache_clear()
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    yield write_files
    cgroups.read_cpu_quota.cache_clear()


@contextmanager
def set_ulimit(flag, extra_bytes):
    """Set the limit of `ulimit FLAG` to the current usage of the process plus `extra_bytes`."""
    memory_info = psutil.Process().memory_info()
    limit_type, used_bytes = {
        "-v": (resource.RLIMIT_AS, memory_info.vms),
        "-d": (resource.RLIMIT_DATA, memory_info.data),
    }[flag]
    original_limits = resource.getrlimit(limit_type)
    resource.setrlimit(limit_type, (used_bytes + extra_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(limit_type, original_limits)


def get_thread_count(n_jobs):
    with open_backend(n_jobs) as backend:
        return backend.thread_count


def check_memory(thread_count, trainer_bytes, **options):
    with open_backend(thread_count) as backend:
        backend.check_memory(0, trainer_bytes, "training", "use less", **options)


SLURM_V2 = {
    "membership": "0::/slurm/job/step",
    "slurm/job/step/memory.max": "max",
    "slurm/job/step/cpu.max": "max 100000",
    "slurm/job/memory.max": 100 * MB,
    "slurm/job/memory.current": 90 * MB,
    "slurm/job/memory.stat": f"file {70 * MB}\nshmem {20 * MB}\nactive_file {20 * MB}\ninactive_file {30 * MB}",
    "slurm/job/cpu.max": "250000 100000",
    "slurm/memory.max": 900 * MB,
    "slurm/cpu.max": "600000 100000",
    "slurm/other/memory.max": 1,
}
SYSTEMD_V1 = {
    "membership": "4:memory:/system.slice/a.service\n3:cpuset:/other\n2:cpu,cpuacct:/system.slice\n0::/",
    "memory/memory.limit_in_bytes": 9223372036854771712,
    "memory/system.slice/a.service/memory.limit_in_bytes": 100 * MB,
    "memory/system.slice/a.service/memory.usage_in_bytes": 90 * MB,
    "memory/system.slice/a.service/memory.stat": f"total_active_file {20 * MB}\ntotal_inactive_file {30 * MB}",
    "cpu/cpu.cfs_quota_us": -1,
    "cpu/cpu.cfs_period_us": 100000,
    "cpu/system.slice/cpu.cfs_quota_us": 150000,
    "cpu/system.slice/cpu.cfs_period_us": 50000,
}
DOCKER_V1 = {
    "membership": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc",
    "memory/memory.limit_in_bytes": 100 * MB,
    "memory/memory.usage_in_bytes": 40 * MB,
    "cpu/cpu.cfs_quota_us": 300000,
    "cpu/cpu.cfs_period_us": 100000,
}
POD_V2 = {"membership": "0::/", "memory.max": 100 * MB, "memory.current": 40 * MB, "cpu.max": "300000 100000"}


@pytest.mark.parametrize("files", [SLURM_V2, SYSTEMD_V1, DOCKER_V1, POD_V2], ids=["slurm", "systemd", "docker", "pod"])
def test_lowest_cgroup_limit_bounds_memory_and_thread_count(write_cgroup_files, files):
    write_cgroup_files(files)
    assert get_available_memory() == 60 * MB
    assert [get_thread_count(n_jobs) for n_jobs in (None, -1, -2, 5)] == [3, 3, 2, 5]


def test_negative_n_jobs_is_relative_to_the_core_count(write_cgroup_files):
    write_cgroup_files({})
    assert [get_thread_count(n_jobs) for n_jobs in (-1, -2, -8, -100)] == [8, 7, 1, 1]


@pytest.mark.parametrize("n_jobs", [0, 1.5, True, "2", 10**6])
def test_invalid_n_jobs_is_rejected(n_jobs):
    with pytest.raises(arcvec.SettingError, match=r"^n_jobs must"):
        get_thread_count(n_jobs)


@pytest.mark.parametrize("flag", ["-v", "-d"])
def test_ulimit_bounds_get_available_memory(flag):
    with set_ulimit(flag, 200 * MB):
        available_bytes = get_available_memory()
    assert available_bytes == pytest.approx(200 * MB, rel=0.05)


@pytest.mark.parametrize("flag", ["-v", "-d"])
def test_check_memory_includes_thread_reservations_under_ulimit(fitted, flag):
    with set_ulimit(flag, 1000 * MB):
        check_memory(1, 10 * MB)
        with pytest.raises(arcvec.ArcvecError, match=rf"ulimit {flag}.*lower n_jobs"):
            check_memory(32, 10 * MB)


def test_check_memory_includes_bytes_per_thread(write_cgroup_files):
    write_cgroup_files(POD_V2)
    check_memory(2, 10 * MB, bytes_per_thread=20 * MB)
    with pytest.raises(arcvec.ArcvecError, match="60 MB is free"):
        check_memory(3, 10 * MB, bytes_per_thread=20 * MB)
