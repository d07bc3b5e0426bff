"""How the process that runs the tasks gets its memory."""

import ctypes
import os
import platform

_POOL = "ARROW_DEFAULT_MEMORY_POOL"
_M_ARENA_MAX = -8  # Of glibc's malloc.h.


def share_one_heap() -> None:
    """Have Arrow, NumPy and all threads reuse what any of them has freed. Call it before Arrow is imported.

    A batch passes through them all, and each allocator and each thread's arena would keep room for one of its own.
    """
    if platform.libc_ver()[0] != "glibc" or _POOL in os.environ:
        return
    if "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    os.environ[_POOL] = "system"
    try:
        import pyarrow as pa

        pa.default_memory_pool()
    finally:
        # A pipe's process must not inherit it.
        del os.environ[_POOL]
