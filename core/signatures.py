"""Telling that two files hold the same recording, in 64 bits each.

A signature holds the signs of 64 fixed random projections of the samples, mixed with their number. Other recordings
differ in about half of the bits. A checksum would not do: the last bit of a sample changes with the processor where
audio is resampled or was stored lossily, and with the rounding of a converter.
"""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
from torch import Tensor

_BITS = 64
_FOLD = 4096  # samples; a clip is first summed into this many, which keeps the projections small
_STORED = np.dtype("<u8")
# Rounding now and then flips one bit.
_NEAR = np.array([0, *(1 << bit for bit in range(_BITS))], dtype=np.uint64)


def signature(clip: Tensor) -> int | None:
    """Return the signature of a clip, whatever its level, or None for digital silence, which is nobody's speech."""
    samples = clip.numpy()
    if samples.min() == samples.max():
        return None
    whole = len(samples) - len(samples) % _FOLD
    folded = samples[:whole].reshape(-1, _FOLD).sum(axis=0)
    folded[: len(samples) - whole] += samples[whole:]
    # The differences weaken hum and rumble, which the recordings of one room share.
    signs = np.packbits(_projections() @ np.diff(folded) > 0)
    return int.from_bytes(signs.tobytes()) ^ int.from_bytes(hashlib.shake_256(b"%d" % len(samples)).digest(_BITS // 8))


@cache
def _projections() -> np.ndarray:
    """From a hash, since stored signatures must outlive any library's random generator."""
    noise = np.frombuffer(hashlib.shake_256(b"mishear").digest(_BITS * (_FOLD - 1)), np.uint8)
    return noise.reshape(_BITS, -1).astype(np.float32) - 127.5


class Signatures:
    """A set of recordings."""

    def __init__(self, values: Iterable[int] = ()) -> None:
        self._values = np.unique(np.fromiter(values, _STORED))

    def __len__(self) -> int:
        return len(self._values)

    def __or__(self, other: "Signatures") -> "Signatures":
        return Signatures([*self._values.tolist(), *other._values.tolist()])

    def holds_any(self, groups: Sequence[Sequence[int]]) -> list[bool]:
        """Say of each group of signatures whether one of its recordings is in the set."""
        values, found = np.array([value for group in groups for value in group], np.uint64), set[int]()
        for flip in _NEAR if len(self) else ():
            places = np.searchsorted(self._values, values ^ flip).clip(max=len(self) - 1)
            found.update(values[self._values[places] == values ^ flip].tolist())
        return [not found.isdisjoint(group) for group in groups]

    def encode(self) -> str:
        """Return the set as text, of 11 characters a recording."""
        return base64.b64encode(self._values.tobytes()).decode()

    @classmethod
    def decode(cls, text: str) -> "Signatures":
        """Read what `encode` wrote."""
        return cls(np.frombuffer(base64.b64decode(text, validate=True), _STORED).tolist())
