"""From `NAME[:SETTINGS][@PATH]` to transformations, and from a channel's name in a row to words."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from mishear.core.errors import InputError, choose
from mishear.defenses.codecs import G711, G722, Aac, Mp3, Opus, Telephone
from mishear.defenses.effects import Echo, Gain, Pitch, Speed
from mishear.defenses.filters import Downsample, HighPass, LowPass, Quantize, ShortLowPass
from mishear.defenses.noise import Background, Noise, Smooth
from mishear.defenses.recordings import FromRecordings, Recordings
from mishear.defenses.room import Impulse, Room
from mishear.defenses.transform import Transform, check_for_mixtures

DEFENSES = {kind.name: kind for kind in (Quantize, Downsample, ShortLowPass, Mp3, Smooth)}
CHANNELS: dict[str, type[Transform]] = {
    kind.name: kind
    for kind in (
        *(Noise, Background, Room, Impulse, Echo, Speed, Pitch, Gain),
        *(Downsample, LowPass, HighPass, Mp3, Opus, Aac, G722, G711, Telephone),
    )
}
BUILT_IN_CHANNELS = {name: kind for name, kind in CHANNELS.items() if not issubclass(kind, FromRecordings)}
USUAL_CHANNELS = [kind.name for kind in (Mp3, Downsample, Noise, Room)]

_KEY = re.compile(r"(?P<name>\w+)(:(?P<value>[^@]+))?(@(?P<source>.*)#\w+)?", re.DOTALL)


class ChannelLabel(NamedTuple):
    """A channel in words, such as ("white noise", "10 dB SNR", 10.0, "SNR (dB)").

    One that has no setting has a `value` of None and an empty `axis`.
    """

    family: str
    setting: str
    value: float | None
    axis: str


def describe_channel(key: str) -> ChannelLabel:
    """Return the words for a key of a row's `survival`. It reads no file, and an unknown key is its own family."""
    if (parts := _KEY.fullmatch(key)) and (kind := CHANNELS.get(parts["name"])):
        with suppress(ValueError):
            value = float(parts["value"] or "") if kind.takes_setting else None
            family = f"{kind.family} from {parts['source']}" if parts["source"] else kind.family
            return ChannelLabel(family, kind.wording.format(value), value, kind.axis)
    return ChannelLabel(key, "", None, "")


def parse_defenses(specs: Sequence[str] | None, seed: int = 0) -> list[Transform]:
    """Build the defences that texts such as "mp3" or "quantize:10" name, in order and each with its own draws."""
    defenses = [own for spec in specs or () for own in _parse("defense", spec, DEFENSES)]
    if len(defenses) > len(specs or ()):
        raise InputError("a defense takes one setting; evaluate once for each")
    return [defense.redrawn(seed, place) for place, defense in enumerate(defenses)]


def parse_channels(
    specs: Sequence[str] | None, seed: int = 0, for_mixtures: bool = False, sweeps: bool = False
) -> list[Transform]:
    """Build the channels that texts such as "room", "noise:20,10" or "impulse@halls" name, once each.

    With `sweeps`, a name without a setting stands for its whole ladder.
    """
    channels = [own.redrawn(seed) for spec in specs or () for own in _parse("channel", spec, CHANNELS, sweeps)]
    sources = {(own.name, own.recordings) for own in channels if isinstance(own, FromRecordings)}
    if len(sources) > len({(name, recordings.name) for name, recordings in sources}):
        raise InputError("tables call a channel's files by the last part of their path, and two share it; rename one")
    if for_mixtures:
        check_for_mixtures(channels)
    return list(dict.fromkeys(channels))


def parse_damage(specs: Sequence[str], seed: int = 0, for_mixtures: bool = False) -> list[Transform]:
    """Build the sweeps that `specs` name. With none, those of every channel that needs no file and suits the data."""
    every = [name for name, kind in BUILT_IN_CHANNELS.items() if kind.keeps_timing or not for_mixtures]
    return parse_channels(specs or every, seed, for_mixtures, sweeps=True)


def _parse(role: str, spec: str, kinds: Mapping[str, Any], sweeps: bool = False) -> list[Transform]:
    head, at, path = spec.partition("@")
    name, colon, listed = head.partition(":")
    kind = choose(role, name, kinds)
    needs_files = issubclass(kind, FromRecordings)
    example = name + f":{kind.setting:g}" * kind.takes_setting + "@FILE_OR_FOLDER" * needs_files
    if (not path if needs_files else at) or (colon and not kind.takes_setting):
        raise InputError(f"the {role} {spec!r} must have the form {example}")
    try:
        settings = list(map(float, listed.split(","))) if colon else (sweeps and kind.ladder) or [kind.setting]
    except ValueError:
        raise InputError(f"the {role} {spec!r} needs a number after its colon, as in {example}") from None
    options = {"recordings": Recordings.at(path)} if needs_files else {}
    return [kind(setting, **options) for setting in settings]
