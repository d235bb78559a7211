"""Process-wide settings of glibc's allocator, from which NumPy gets its arrays. Other allocators are left alone."""

import ctypes
import platform

# The parameter numbers in malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8
_DEFAULT_MMAP_MAX = 2**16
_MAX_MMAP_THRESHOLD = 2**25
_MAX_FREE_ARENA_BYTES = 2**22


def retain_free_memory() -> None:
    """Make all threads share one heap that never shrinks, so that each stage reuses the pages of the earlier ones.

    Otherwise most large arrays start with page faults. Only a process that exits after its job should call this.
    """
    if libc := _load_glibc():
        libc.mallopt(_M_ARENA_MAX, 1)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_MMAP_THRESHOLD, _MAX_MMAP_THRESHOLD)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)


def release_free_memory() -> None:
    """Return the free pages to the system, now and from now on.

    By default glibc has up to 8 arenas per core, and each would keep up to 60 MB that a finished thread has freed.
    """
    if libc := _load_glibc():
        libc.mallopt(_M_MMAP_MAX, _DEFAULT_MMAP_MAX)
        libc.mallopt(_M_TRIM_THRESHOLD, _MAX_FREE_ARENA_BYTES)
        libc.malloc_trim(0)


def _load_glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
