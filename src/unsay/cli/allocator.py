"""How the command's process gets memory. Faults on fresh logits cost more than their softmax."""

import ctypes
import os
import platform
from pathlib import Path

_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")
# The numbers of glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, with their values in bytes.
_MALLOC_OPTIONS = {-1: 2**30, -3: 2**28}


def avoid_page_faults() -> None:
    """Use huge pages, and keep freed blocks for the next tensor. It must precede torch's import."""
    if _HUGE_PAGES.exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if platform.libc_ver()[0] == "glibc" and "MALLOC_MMAP_THRESHOLD_" not in os.environ:
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)
