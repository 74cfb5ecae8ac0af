"""The limits that Linux's control groups, version 1 or 2, put on this process."""

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:  # Not Linux, or not a file of this version or level.
        return ""


def _folders(controller: str) -> Iterator[Path]:
    """Those of this process's group and of the groups above it, whose limits all apply."""
    groups = {}
    for line in _text(_PROCESS / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        groups.update(dict.fromkeys(controllers.split(","), PurePosixPath(path)))
    for line in _text(_PROCESS / "mountinfo").splitlines():
        _, _, _, root, mount, *_, kind, _, options = line.split(" ")
        if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
            group = groups.get("" if kind == "cgroup2" else controller, PurePosixPath(root))
            # A container may have only its own part of the tree mounted.
            parts = group.relative_to(root).parts if group.is_relative_to(root) else ()
            for depth in range(len(parts) + 1):
                yield Path(mount, *parts[:depth])


def _numbers(folder: Path, *names: str) -> list[int]:
    """No limit is written as "max" or -1, which are left out."""
    words = " ".join(_text(folder / name) for name in names).split()
    return [int(word) for word in words if word.isdecimal()]


def cpus() -> float:
    """The quota in whole CPUs, or infinity."""
    names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
    pairs = (_numbers(folder, *names) for folder in _folders("cpu"))
    return min((math.ceil(p[0] / p[1]) for p in pairs if len(p) == 2), default=math.inf)


def memory_bytes() -> float:
    """The limit, or infinity."""
    names = "memory.max", "memory.limit_in_bytes"
    return min((n for f in _folders("memory") for n in _numbers(f, *names)), default=math.inf)
