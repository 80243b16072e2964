"""A quicker start for a process of mishear's own."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Keep the garbage collector off the objects of a process's first, heavy imports, which live until it ends.

    Going through them again and again takes nearly a quarter of the time to start and to exit.
    """
    is_first = gc.isenabled() and not gc.get_freeze_count()
    if is_first:
        gc.disable()
    try:
        yield
    finally:
        if is_first:
            gc.freeze()
            gc.enable()
