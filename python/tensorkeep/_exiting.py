"""The end of a process, which must lose neither a save in the background nor its error."""

import atexit
import os
import sys
import traceback
import weakref
from typing import Protocol

from tensorkeep import _native


class Closable(Protocol):
    def close(self) -> None: ...


_open: "weakref.WeakSet[Closable]" = weakref.WeakSet()
_importer = os.getpid()
_has_cleaned_up = False


def will_clean_up() -> bool:
    """Whether `atexit` is still to run. A forked child leaves by `os._exit`, and a pool's worker is terminated."""
    if _has_cleaned_up or os.getpid() != _importer:
        return False
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None or multiprocessing.parent_process() is None:
        return True
    is_spawned: bool = multiprocessing.get_start_method(allow_none=True) == "spawn"
    return is_spawned and not multiprocessing.current_process().daemon


def close_at_exit(checkpointer: Closable) -> None:
    _open.add(checkpointer)


def close_unattended(checkpointer: Closable) -> None:
    """For where no caller could catch the error. It is printed, and the process will exit with status 1."""
    try:
        checkpointer.close()
    except KeyboardInterrupt:
        checkpointer.close()  # In case it came before the wait began.
    except Warning:
        traceback.print_exc()
    except Exception:
        _native.fail_at_exit()
        print("tensorkeep: the last step was not saved", file=sys.stderr)
        traceback.print_exc()


@atexit.register
def _close_all() -> None:
    global _has_cleaned_up
    _has_cleaned_up = True
    for checkpointer in list(_open):
        close_unattended(checkpointer)
