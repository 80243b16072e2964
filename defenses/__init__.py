"""Input transformations that a pipeline applies before its models."""

from collections.abc import Callable

from mishear.core.signals import Waveforms

Defense = Callable[[Waveforms], Waveforms]
