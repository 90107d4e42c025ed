"""Tune glibc's heap for a loop that allocates the same few megabytes again and again."""

import ctypes
import mmap
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_USUAL_MMAP_MAX = 65536
_HOT_HEAP = 256 << 20


@cache
def keep_freed_memory() -> None:
    """Freed blocks stay in the heap and cost no page faults, and the heap's next 256 MiB ask for huge pages.

    Only pages that are touched take up memory.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    libc.mallopt(_M_TRIM_THRESHOLD, _HOT_HEAP + (16 << 20))
    libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    libc.mallopt(_M_MMAP_MAX, 0)
    if block := libc.malloc(_HOT_HEAP):
        libc.madvise(ctypes.c_void_p(block - block % mmap.PAGESIZE), _HOT_HEAP, mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(block))
    libc.mallopt(_M_MMAP_MAX, _USUAL_MMAP_MAX)
