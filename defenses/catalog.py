"""From `NAME` or `NAME:SETTING` to a transformation."""

from collections.abc import Mapping, Sequence
from typing import Any

from mishear.core.errors import InputError, choose
from mishear.defenses.filters import Downsample, LowPass, Quantize
from mishear.defenses.mp3 import Mp3
from mishear.defenses.noise import Noise, Smooth
from mishear.defenses.room import Room
from mishear.defenses.transform import Transform

DEFENSES = {kind.name: kind for kind in (Quantize, Downsample, LowPass, Mp3, Smooth)}
CHANNELS = {kind.name: kind for kind in (Mp3, Downsample, Noise, Room)}


def parse_defenses(specs: Sequence[str] | None, seed: int = 0) -> list[Transform]:
    """Build the defences that texts such as "mp3" or "quantize:10" name, in order and each with its own draws."""
    return [_parse("defense", spec, DEFENSES).redrawn(seed, place) for place, spec in enumerate(specs or ())]


def parse_channels(specs: Sequence[str] | None, seed: int = 0) -> list[Transform]:
    """Build the channels that texts such as "room" or "noise:20" name, once each."""
    return list(dict.fromkeys(_parse("channel", spec, CHANNELS).redrawn(seed) for spec in specs or ()))


def _parse(kind: str, spec: str, kinds: Mapping[str, Any]) -> Transform:
    name, colon, setting = spec.partition(":")
    build = choose(kind, name, kinds)
    try:
        return build(float(setting)) if colon else build()
    except ValueError:
        raise InputError(f"the {kind} {spec!r} needs a number after its colon, as in {build()}") from None
