"""A quicker start for a process of mishear's own."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Keep the garbage collector off the objects of a process's first, heavy imports, which live until it ends.

    Going through them again and again slows the start.
    """
    is_first = gc.isenabled() and not gc.get_freeze_count()
    if is_first:
        gc.disable()
    try:
        yield
    finally:
        if is_first:
            freeze_until_exit()
            gc.enable()


def freeze_until_exit() -> None:
    """Hide every present object from the collector. At exit it gets them back, or Triton would report them as leaks."""
    gc.freeze()
    atexit.register(gc.unfreeze)
