"""Refuse a request that cannot fit, before the machine starts to swap or the process is killed."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

_ALWAYS_FITS = 2**26
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _group_limits() -> Iterator[int]:
    """Those that a container or a job scheduler sets on Linux, which psutil does not read."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, group = line.split(":", 2)
        for folder in (own := Path(group.lstrip("/")), *own.parents):
            name = "memory.limit_in_bytes" if controller else "memory.max"
            with contextlib.suppress(OSError, ValueError):
                yield int((_GROUPS / controller / folder / name).read_text())


def _room() -> int:
    """The bytes that this process may still take."""
    import psutil

    process = psutil.Process()
    used = process.memory_info()
    rooms = [limit - used.rss for limit in (psutil.virtual_memory().total, *_group_limits())]
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        rooms.append(limit - used.vms)
    return min(rooms)


def refuse_beyond_memory(what: str, entries: float, advice: str = "") -> None:
    """`entries` counts float64 numbers."""
    if entries >= _ALWAYS_FITS and (needed := 8 * entries) > (room := _room()):
        sizes = f"needs about {needed / 1e9:,.0f} GB, and this process may take {room / 1e9:,.1f} GB more"
        raise MemoryError(f"{what} {sizes}. {advice}".strip())
