"""Random streams that depend on what is drawn, never on the order of drawing."""

import hashlib

import torch


def derive_seed(*parts: object) -> int:
    """Return a 63-bit seed that follows from the reprs of `parts`, and is the same in every process."""
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def generator_for(*parts: object) -> torch.Generator:
    """Return a CPU generator with the seed that `derive_seed` gives."""
    return torch.Generator().manual_seed(derive_seed(*parts))
