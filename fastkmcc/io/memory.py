"""Refusing a job that cannot fit in memory, before it starts."""

import sys
from functools import cache
from pathlib import Path

import psutil

_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


@cache
def get_memory_limit() -> int:
    """Return the bytes that this process may use: the machine's, or less in a container or under ``ulimit -v``."""
    limits = [psutil.virtual_memory().total]
    limits += [
        int(text) for path in _CONTAINER_LIMITS if path.exists() and (text := path.read_text().strip()).isdigit()
    ]
    if sys.platform == "linux":
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def require_memory(byte_count: float, job: str, advice: str) -> None:
    """Raise an error that names the limit if ``job`` needs more memory than that."""
    if byte_count > (limit := get_memory_limit()):
        raise ValueError(
            f"{job} needs about {_format_size(byte_count)}, and the memory limit is {_format_size(limit)}. {advice}"
        )


def _format_size(byte_count: float) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:.0f} MB"
