"""Memory that both a framework and the library can reach."""

import contextlib
import ctypes
import gc
import mmap
from collections.abc import Iterator
from typing import Any

HUGE_PAGE = 2 << 20


def at_address(address: int, size: int, owner: object) -> Any:
    """A buffer over memory that `owner` holds, such as a PyTorch tensor, which has no buffer of its own."""
    if size == 0:
        return bytearray()
    buffer: Any = (ctypes.c_ubyte * size).from_address(address)
    buffer.owner = owner
    return memoryview(buffer)


def in_huge_pages(size: int) -> memoryview | None:
    """Fresh memory, if it is large and the system has huge pages. Faulting in small ones costs more than the read."""
    advice = getattr(mmap, "MADV_HUGEPAGE", None)
    if size < HUGE_PAGE or advice is None:
        return None
    whole_pages, rest = divmod(size, HUGE_PAGE)
    # The kernel aligns a mapping of whole huge pages. What is spare is never touched, and costs only addresses.
    try:
        pages = mmap.mmap(-1, (whole_pages + bool(rest)) * HUGE_PAGE, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(f"not enough memory for {size} bytes") from error
    with contextlib.suppress(OSError):
        pages.madvise(advice, 0, whole_pages * HUGE_PAGE)
    return memoryview(pages)[:size]


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes many objects and no garbage. Python would otherwise search them all again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
