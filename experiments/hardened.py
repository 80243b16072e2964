"""A hardened recogniser beside its parent: under both threats, under two tests for masked gradients, and in noise."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from mishear.experiments.page import Outcomes, Part
from mishear.experiments.profiles import BUDGETS, NOISE_SNRS, RELATIVE, SNR, WAV2VEC2, Profile, label
from mishear.experiments.tables import difference, pooled, table, with_interval
from mishear.reports.analysis.breaking import breaking_snrs
from mishear.reports.analysis.measures import WER, WORDS_LOST, Measure
from mishear.run_files.rows import Result
from mishear.scoring.intervals import bootstrap, median_estimate

_HEADER = ["Original", "Hardened", "Paired difference"]
Rows = Sequence[Result]


@dataclass(frozen=True)
class Pair:
    """The runs and the tables of one comparison."""

    parent: Profile
    hardened: Profile
    threat: str  # that it was trained for
    eps: float  # at which its gradients are tested
    knows_german: bool = False

    @property
    def commands(self) -> dict[str, str]:
        runs: dict[str, str] = {}
        for own in self.parent, self.hardened:
            runs |= own.attacked(RELATIVE) | own.attacked(SNR) | own.unattacked()
            runs |= own.breaking() if self.threat == SNR else {}
            runs |= own.german() if self.knows_german else {}
        runs |= self.hardened.longer(self.threat, self.eps)
        return runs | self.hardened.transferred(self.parent, self.threat, self.eps)

    def tables(self, outcomes: Outcomes) -> str:
        attacked = [[name, *_side_by_side(rows, WORDS_LOST)] for name, rows in self._attacked(outcomes)]
        unattacked = [[name, *_side_by_side(rows, WER)] for name, rows in self._unattacked(outcomes)]
        tables = [table(["Words lost %", *_HEADER], attacked), table(["WER %, no attack", *_HEADER], unattacked)]
        aim = self._breaking_points(outcomes) if self.threat == SNR else self._added_losses(outcomes)
        return "\n\n".join([aim, *tables])

    def _both(self, outcomes: Outcomes, threat: str, eps: float) -> list[Rows]:
        return [own.rows(outcomes, threat, eps) for own in (self.parent, self.hardened)]

    def _results(self, outcomes: Outcomes, kind: str) -> list[Rows]:
        return [outcomes[own.folder(kind)].results for own in (self.parent, self.hardened)]

    def _attacked(self, outcomes: Outcomes) -> Iterator[tuple[str, list[Rows]]]:
        yield "Clean", self._both(outcomes, self.threat, 0)
        for threat in sorted(BUDGETS, key=lambda own: own != self.threat):
            for eps in BUDGETS[threat]:
                yield label(threat, eps), self._both(outcomes, threat, eps)
        parent, name = self._both(outcomes, self.threat, self.eps)[0], label(self.threat, self.eps)
        for kind, change in ("longer", "five times the steps on the hardened"), ("transfer", "the original's audio"):
            yield f"{name}, {change}", [parent, outcomes[self.hardened.folder(kind)].rows(self.eps)]

    def _unattacked(self, outcomes: Outcomes) -> Iterator[tuple[str, list[Rows]]]:
        yield "The whole excerpt", (clean := self._results(outcomes, "clean"))
        for snr in NOISE_SNRS:
            yield f"That in white noise at {snr} dB", [_after(rows, f"noise:{snr}") for rows in clean]
        if self.knows_german:
            yield "The German clips", self._results(outcomes, "german")

    def _added_losses(self, outcomes: Outcomes) -> str:
        clean, attacked = (self._both(outcomes, self.threat, eps) for eps in (0, self.eps))
        lost = [{row.id: row.words_lost for row in rows} for rows in (*clean, *attacked)]
        added = ([lost[3][name] - lost[1][name], lost[2][name] - lost[0][name]] for name in lost[0])
        ratio = "{:.2f} ({:.2f} to {:.2f})".format(*bootstrap(added))
        rises = [difference(*own, WORDS_LOST) for own in zip(attacked, clean, strict=True)]
        name = f"Lost words that {label(self.threat, self.eps)} adds, points"
        return table(["", *_HEADER[:2], "Ratio"], [[name, *rises, ratio]])

    def _breaking_points(self, outcomes: Outcomes) -> str:
        runs = self._results(outcomes, "breaking"), *(self._both(outcomes, SNR, eps) for eps in (0, *BUDGETS[SNR]))
        before, after = (breaking_snrs(chain(*own)) for own in zip(*runs, strict=True))
        # A clip that is broken without any attack has no breaking point to move.
        moves = [new - old for old, new in zip(before, after, strict=True) if math.isfinite(old)]
        medians = [with_interval(median_estimate(own)) for own in (before, after, moves)]
        return table(["", *_HEADER[:2], "Median of each clip's difference"], [["Breaking point, dB", *medians]])


def _after(rows: Rows, channel: str) -> Rows:
    return [replace(row, hypotheses=(row.survival or {})[channel]) for row in rows]


def _side_by_side(both: Sequence[Rows], measure: Measure) -> list[str]:
    parent, hardened = both
    return [pooled(parent, measure), pooled(hardened, measure), difference(hardened, parent, measure)]


HARDENED_WAV2VEC2 = WAV2VEC2.like("wav2vec2-hardened")
_WAV2VEC2 = Pair(WAV2VEC2, HARDENED_WAV2VEC2, SNR, 45)

WAV2VEC2_BASE = Part(WAV2VEC2.trained(HARDENED_WAV2VEC2) | _WAV2VEC2.commands, _WAV2VEC2.tables)
