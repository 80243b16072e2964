"""Reading a pickled torch file without importing or calling anything that it names."""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from mishear.core.errors import InputError

# torch.load resolves the storage classes itself. Every other name becomes a Placeholder.
_REAL = {
    ("collections", "OrderedDict"): OrderedDict,
    ("torch._utils", "_rebuild_tensor_v2"): lambda storage, offset, size, stride, *_: torch._utils._rebuild_tensor(
        storage, offset, size, stride
    ),
}


class Placeholder:
    """Stands in for any class or function, and only remembers what it was given."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any, **_: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def _discard(self, *_: Any) -> None:
        """Pickle fills list and dict subclasses through these."""

    __setitem__ = append = extend = _discard


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _REAL.get((module, name), Placeholder)


_PICKLE_MODULE = SimpleNamespace(
    __name__=__name__, Unpickler=_Unpickler, load=lambda file, **options: _Unpickler(file, **options).load()
)


def load_inert(path: Path) -> Any:
    """Return the tensors and plain values of a torch file, with a `Placeholder` for every other object."""
    try:
        with path.open("rb") as file:
            if _is_torchscript(file):
                raise InputError(f"{path} is a TorchScript program, not a checkpoint")
            return torch.load(file, map_location="cpu", pickle_module=_PICKLE_MODULE, weights_only=False)
    except (InputError, PermissionError):
        raise
    except Exception:  # damaged bytes can make the unpickler raise nearly anything
        raise InputError(f"{path} is damaged, or is not a model file") from None


def _is_torchscript(file: Any) -> bool:
    """torch.load would hand such a file to the TorchScript loader, which runs its code."""
    found = zipfile.is_zipfile(file) and any(
        name.lower().endswith("constants.pkl") for name in zipfile.ZipFile(file).namelist()
    )
    file.seek(0)
    return found
