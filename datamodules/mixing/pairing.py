"""Mixtures made of any corpus of single speakers, for those who have no Libri2Mix."""

import random
from collections.abc import Sequence

from mishear.core.errors import InputError
from mishear.core.seeding import derive_seed
from mishear.core.signals import SAMPLE_RATE
from mishear.datamodules.corpus import Fault, Utterance
from mishear.datamodules.index import measure
from mishear.datamodules.mixing.mixture import Recipe
from mishear.datamodules.mixing.options import MixtureOptions

_LEVELS_DB = (-33.0, -25.0)  # LibriMix's range of loudness, here as RMS below full scale


def random_level(rng: random.Random) -> float:
    """Return an RMS level in LibriMix's range."""
    return 10 ** (rng.uniform(*_LEVELS_DB) / 20)


def mix_speakers(utterances: Sequence[Utterance], speakers: int, options: MixtureOptions) -> list[Utterance]:
    """Return mixtures that use each utterance once at most. The choice ignores the seed, so runs can be compared."""
    unfinished: list[list[Utterance]] = []
    mixtures = []
    for utterance in sorted(_with_stated_lengths_checked(utterances), key=lambda u: derive_seed("mix", u.id)):
        group = next((group for group in unfinished if all(u.voice != utterance.voice for u in group)), None)
        if group is None:
            unfinished.append(group := [])
        group.append(utterance)
        if len(group) == speakers:
            unfinished.remove(group)
            mixtures.append(_mixture(group, options))
    if not mixtures:
        voices = len({utterance.voice for utterance in utterances})
        raise InputError(f"a mixture needs {speakers} speakers, and this part of the data has {voices}; add speakers")
    return mixtures


def _with_stated_lengths_checked(utterances: Sequence[Utterance]) -> list[Utterance]:
    """A mixture's length no longer shows that the text of one speaker is for only a part of the file."""
    stated = [utterance for utterance in utterances if utterance.stated_seconds is not None]
    measured = zip(stated, measure(stated), strict=True)
    faults = {u.id: u.fault_given(seconds) for u, seconds in measured if not isinstance(seconds, Fault)}
    return [utterance._replace(fault=faults.get(utterance.id, utterance.fault)) for utterance in utterances]


def _mixture(group: Sequence[Utterance], options: MixtureOptions) -> Utterance:
    name = "_".join(utterance.id for utterance in group)
    rng = random.Random(derive_seed("levels", name))
    paths, levels = [utterance.audio for utterance in group], [random_level(rng) for _ in group]
    recipe = Recipe(paths, levels, options.noise_for(name), options.mix_rate or SAMPLE_RATE, gains_are_levels=True)
    faults = [fault for utterance in group if (fault := utterance.fault)]
    fault = Fault(faults[0].reason, "; ".join(fault.detail for fault in faults)) if faults else None
    return Utterance(name, paths[0], tuple(utterance.texts[0] for utterance in group), mixture=recipe, fault=fault)
