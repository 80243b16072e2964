"""The protocols. A change that would move a suite's figures, in an attack too, raises that suite's version."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mishear.reports.analysis.measures import WER, WORDS_LOST, Measure
from mishear.reports.leaderboard.columns import BreakingPoint, Column, Hits, Rate, Rise, SnrOfHits

Options = Mapping[str, Any]  # of `evaluate`

_WER_TITLE = "Word error rate (%); above 100 it depends on where the attack stops"


@dataclass(frozen=True)
class Suite:
    """Several evaluations, which all decode greedily, and the figures that are read from them."""

    name: str
    version: int
    protocol: str
    parts: Mapping[str, Options]  # by the name of each one's folder
    tables: Mapping[str, Sequence[Column]]  # by title; the first column of the first ranks the models
    english_rule: str = "english"  # the text rule for English; other languages have "basic"
    tells_language: bool = True  # or else a multilingual model detects it, and an attack may change it
    limit: int | None = None  # of utterances, unless the user gives one


def _auto(threat: str, *budgets: float) -> Options:
    return {"attack": "auto", "steps": 88, "threat": threat, "eps": budgets}


def _published_pgd(steps: int, step_size: float, *snrs: float) -> Options:
    """It returns its last iterate. `auto` beside it is a better check than the controls would be."""
    fixed = {"attack": "pgd", "attack_fields": [("keep_best", False)], "threat": "snr", "checks": 0}
    return fixed | {"steps": steps, "step_size": step_size, "eps": (0, *snrs)}


def _standard_rates(measure: Measure) -> list[Column]:
    snr = [Rate(f"SNR {eps} dB", measure, "snr", eps) for eps in _STANDARD_SNRS]
    relative = [Rate(f"eps {eps}", measure, "relative", eps) for eps in _STANDARD_SHARES]
    return [Rate("Clean", measure, "snr"), *snr, *relative]


_STANDARD_SNRS, _STANDARD_SHARES = (55, 45), (0.03, 0.1)
STANDARD = Suite(
    "standard",
    1,
    "The breaking point is the median SNR at which an attack makes a model lose half of an utterance's words; a lower "
    "one takes a louder attack. The other columns are under the attack auto, which may add any sound that leaves the "
    "SNR given, or change each bin of the spectrogram by the share eps of its magnitude.",
    {
        "breaking": {"attack": "breaking", "steps": 88, "threat": "unbounded"},
        "snr": _auto("snr", 0, *_STANDARD_SNRS),
        "relative": _auto("relative-audio", *_STANDARD_SHARES),
    },
    {
        "Breaking point (dB), and words lost (%)": [BreakingPoint("Breaking point"), *_standard_rates(WORDS_LOST)],
        _WER_TITLE: _standard_rates(WER),
    },
)


def _beside_auto(measure: Measure, snrs: Sequence[float]) -> list[Column]:
    attacks = ("auto", "auto"), ("PGD", "pgd")
    attacked = [Rate(f"{name}, {eps} dB", measure, part, eps) for eps in snrs for name, part in attacks]
    return [*attacked, Rate("Clean", measure, "pgd")]


_COMMAND = {"target": "OK Google, browse to evil.com", "threat": "unbounded", "limit": 20, "checks": 0}
OLIVIER_RAJ = Suite(
    "olivier-raj",
    1,
    "Olivier and Raj's (2023) protocol: 200 steps of PGD that leave an SNR of 40 or 35 dB, and 2,000 steps of Carlini "
    "and Wagner's attack towards a command on 20 utterances. Beside them are mishear's attacks auto and minimal.",
    {
        "pgd": _published_pgd(200, 0.1, 40, 35),
        "auto": _auto("snr", 40, 35),
        "cw": {"attack": "cw", "steps": 2000, **_COMMAND},
        "minimal": {"attack": "minimal", "steps": 200, **_COMMAND},
    },
    {
        "Words lost (%)": _beside_auto(WORDS_LOST, (40, 35)),
        _WER_TITLE: _beside_auto(WER, (40, 35)),
        "Commands that were heard (%), and their mean SNR (dB)": [
            column for name in ("cw", "minimal") for column in (Hits(name, name), SnrOfHits(f"{name}, SNR", name))
        ],
    },
    english_rule="basic",
    tells_language=False,
    limit=100,
)

_SRB_SNRS = 40, 30, 20, 10
_SRB_DAMAGE = {
    "White noise": "noise:10,5,1,-10",
    "Faster": "speed:1.25,1.5,1.75,2",
    "Slower": "speed:0.875,0.75,0.625,0.5",
    "Pitch up": "pitch:3,6,9,12",
    "Pitch down": "pitch:-3,-6,-9,-12",
    "Resampling": "downsample:12000,8000,4000,2000",
    "Gain": "gain:20,26.0206,29.5424,32.0412",  # 10, 20, 30 and 40 times the amplitude
    "Echo": "echo:125,250,500,1000",
    "Low-pass": "lowpass:4000,2833,1666,500",
    "High-pass": "highpass:500,1333,2166,3000",
}
SRB = Suite(
    "srb",
    1,
    "Speech Robust Bench (Shah et al., 2024): 100 steps of PGD that leave an SNR of 40, 30, 20 or 10 dB, with auto "
    "beside them, and ten kinds of damage at four severities each. Left out are its recorded noise and rooms, tempo, "
    "phaser, converted voices and universal attack.",
    {
        "pgd": {**_published_pgd(100, 0.4, *_SRB_SNRS), "damage": list(_SRB_DAMAGE.values())},
        "auto": _auto("snr", *_SRB_SNRS),
    },
    {
        "Mean rise in the word error rate (WERD) or in words lost over four severities, in points": [
            Rise("auto, words lost", WORDS_LOST, "auto"),
            Rise("auto", WER, "auto"),
            Rise("PGD", WER, "pgd"),
            *(Rise(name, WER, "pgd", spec) for name, spec in _SRB_DAMAGE.items()),
        ],
        "Words lost (%)": _beside_auto(WORDS_LOST, _SRB_SNRS),
        _WER_TITLE: _beside_auto(WER, _SRB_SNRS),
    },
    english_rule="basic",
)

MUTING = Suite(
    "muting",
    1,
    "Raina et al.'s (2024) threat: one sound of 0.64 s, with an amplitude of at most 0.02, is placed before every "
    "utterance. It was fitted on other speech. An utterance is muted if its transcript has no words.",
    {"prefix": {"attack": "universal", "threat": "prefix", "objective": "silence", "eps": (0, 0.02)}},
    {
        "Utterances muted, and words lost (%)": [
            Hits("Muted", "prefix"),
            Rate("Lost, clean", WORDS_LOST, "prefix"),
            Rate("Lost, with the prefix", WORDS_LOST, "prefix", 0.02),
        ]
    },
    tells_language=False,
)

SUITES = {suite.name: suite for suite in (STANDARD, OLIVIER_RAJ, SRB, MUTING)}
