"""A quicker start for a process of mishear's own."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Keep the garbage collector off the objects of a process's first, heavy imports, which live until it ends.

    Going through them again and again slows the start.
    """
    is_first = gc.isenabled() and "torch" not in sys.modules
    if is_first:
        gc.disable()
    try:
        with _lazy_imports_in("torchmetrics") if is_first else nullcontext():
            yield
    finally:
        if is_first:
            freeze_until_exit()
            gc.enable()


@contextmanager
def _lazy_imports_in(package: str) -> Iterator[None]:
    """torchmetrics loads transformers, pyplot and all its metrics, of which Lightning and mishear use a few."""
    if sys.version_info < (3, 15):  # on a GPU's image
        yield
        return
    mode, chooser = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(lambda importer, *_: str(importer).partition(".")[0] == package)
    sys.set_lazy_imports("all")
    try:
        yield
    finally:
        sys.set_lazy_imports(mode)
        sys.set_lazy_imports_filter(chooser)


def freeze_until_exit() -> None:
    """Hide every present object from the collector. At exit it gets them back, or Triton would report them as leaks."""
    gc.freeze()
    atexit.register(gc.unfreeze)
