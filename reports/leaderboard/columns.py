"""The figures that a suite can ask for, and each utterance's share in them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from mishear.defenses.catalog import parse_damage
from mishear.reports.analysis.breaking import breaking_snrs
from mishear.reports.analysis.grouping import grouped
from mishear.reports.analysis.measures import Measure
from mishear.run_files.rows import Result
from mishear.run_files.scorecard import Kind, Share

Rows = Mapping[str, Sequence[Result]]  # of one model, by the part of the suite that made them

BROKEN_WHEN_CLEAN, NEVER_BROKEN = (0.0, 0), (0.0, -1)
_ENDLESS = {math.inf: BROKEN_WHEN_CLEAN, -math.inf: NEVER_BROKEN}  # JSON has no infinity


@dataclass(frozen=True)
class Column(ABC):
    """One figure of each model. Utterances whose attack failed say nothing of the model, and have no share."""

    kind: ClassVar[Kind] = "rate"
    title: str

    @abstractmethod
    def shares(self, rows: Rows) -> list[Share]:
        """Return each utterance's share in the figure."""


@dataclass(frozen=True)
class Rate(Column):
    """A rate at one budget of one part."""

    measure: Measure
    part: str
    eps: float = 0

    def shares(self, rows: Rows) -> list[Share]:
        return [self.measure.count(row) for row in _scored(rows[self.part]) if row.eps == self.eps]


@dataclass(frozen=True)
class Rise(Column):
    """A rate less that of the clean audio, as a mean over a part's budgets, or else over one sweep of `damage`."""

    measure: Measure
    part: str
    damage: str | None = None

    def shares(self, rows: Rows) -> list[Share]:
        clean = {row.id: self.measure.count(row)[0] for own in rows.values() for row in own if not row.eps}
        damaged = [row for row in _scored(rows[self.part]) if bool(row.eps) != bool(self.damage)]
        if self.damage:
            keys = list(map(str, parse_damage([self.damage])))
            damaged = [replace(r, hypotheses=(r.survival or {})[key]) for r in damaged for key in keys]
        shares: list[Share] = []
        for name, own in grouped(damaged, lambda row: row.id).items():
            errors, words = map(sum, zip(*map(self.measure.count, own), strict=True))
            shares.append((errors - len(own) * clean[name], words))
        return shares


@dataclass(frozen=True)
class Hits(Column):
    """The share of utterances on which the model says the target."""

    kind = "events"
    part: str

    def shares(self, rows: Rows) -> list[Share]:
        return [(int(row.says_target), 1) for row in _scored(rows[self.part]) if row.eps]


@dataclass(frozen=True)
class SnrOfHits(Column):
    """The mean SNR of the audio on which the model says the target."""

    kind = "decibels"
    part: str

    def shares(self, rows: Rows) -> list[Share]:
        return [(row.snr_db, 1) for row in _scored(rows[self.part]) if row.says_target and row.snr_db is not None]


@dataclass(frozen=True)
class BreakingPoint(Column):
    """The median over utterances of the highest SNR at which any part's audio has lost half of the words."""

    kind = "breaking point"

    def shares(self, rows: Rows) -> list[Share]:
        snrs = breaking_snrs(row for own in rows.values() for row in own)
        return [_ENDLESS.get(snr, (round(snr, 2), 1)) for snr in snrs]


def breaking_snr(share: Share) -> float:
    """Return the SNR that an utterance's share in a breaking point stands for."""
    return next((snr for snr, own in _ENDLESS.items() if own == share), share[0])


def _scored(rows: Iterable[Result]) -> list[Result]:
    return sorted((row for row in rows if row.failure is None), key=lambda row: row.id)
