"""Faster ways to compute the same thing on a CPU. Each is tested against the PyTorch operation that it replaces."""
