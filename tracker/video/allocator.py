"""A setting of the C library's allocator, for a process that allocates and frees one frame after another."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
MEGABYTE = 1 << 20


def configure_allocator() -> None:
    """glibc hands a freed frame back to the kernel, and faulting the next one in costs more than converting it."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * MEGABYTE)  # its maximum, and enough for 4K
        mallopt(M_TRIM_THRESHOLD, 256 * MEGABYTE)
