"""The limits of a container or systemd unit. Inside one, psutil still reports the whole host."""

from collections.abc import Iterator
from pathlib import Path

ROOT = Path("/")


def cores(root: Path = ROOT) -> float | None:
    """The tightest CPU quota on this process, in cores."""
    quotas = []
    for folder in _folders(root, "cpu"):
        words = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdecimal():
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas, default=None)


def memory(root: Path = ROOT) -> tuple[int, int] | None:
    """The tightest memory limit, and the least that is left under any. Cached files count as free, as they yield."""
    limits, left = [], []
    for folder in _folders(root, "memory"):
        words = _words(folder / "memory.stat")
        stat = dict(zip(words[::2], words[1::2], strict=False))
        used = sum(int(stat.get(f"total_{name}", stat.get(name, 0))) for name in ("anon", "rss", "shmem"))
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            for limit in (int(word) for word in _words(folder / name) if word.isdecimal()):
                limits.append(limit)
                left.append(max(0, limit - used))
    return (min(limits), min(left)) if limits else None


def _folders(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup and all above it, for version 2 and version 1. A container may see only the top one."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / folder for folder in (own, *own.parents))


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
