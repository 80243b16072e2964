"""Models of one suite and one set of utterances, from the most robust to the least."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from mishear.core.errors import InputError
from mishear.reports.analysis.grouping import grouped
from mishear.reports.labels import short_labels
from mishear.reports.leaderboard.columns import breaking_snr
from mishear.reports.tables.table import Table
from mishear.reports.tables.terminal import in_terminal, wrapped
from mishear.reports.wording import counted
from mishear.run_files.naming import check_labels
from mishear.run_files.scorecard import Entry, Kind, Scorecard, Share
from mishear.scoring.intervals import Estimate, bootstrap, median_estimate, share_interval

_MOST_COLUMNS = 6  # of figures; with more, each model gets a column in place of a row
_WARNED = "*"
_ENDLESS = {math.inf: "clean", -math.inf: "never"}  # breaking points


@dataclass(frozen=True)
class Standing:
    """One model's figures, each with its 95% interval, by the title of its table and then by its own.

    Rates are fractions. A figure is None where no utterance has a share in it.
    """

    label: str
    entry: Entry
    figures: dict[str, dict[str, Estimate | None]]

    @property
    def score(self) -> Estimate | None:
        """The figure that ranks it, of which less is better."""
        return next(figure for table in self.figures.values() for figure in table.values())


@dataclass(frozen=True)
class Leaderboard:
    """The outcome of a benchmark, or of several together. Printing it gives the table that the command shows."""

    scorecard: Scorecard
    standings: list[Standing]  # the most robust first

    @classmethod
    def of(
        cls,
        scorecards: Sequence[Scorecard],
        sources: Sequence[str] = ("",),
        title: str | None = None,
        labels: Sequence[str] = (),
    ) -> Self:
        """Rank the models of all scorecards, or raise InputError if their figures do not compare.

        `sources` name the scorecards in that message, and tell apart two results of one model. `labels` are for all
        their entries, in order.
        """
        first = scorecards[0]
        for other, source in zip(scorecards[1:], sources[1:], strict=True):
            _check_comparable(first, other, f"{sources[0]} and {source}")
        entries = [(entry, source) for own, source in zip(scorecards, sources, strict=True) for entry in own.entries]
        check_labels(labels, [entry.model for entry, _ in entries])
        labelled = zip(labels or _labels(entries), entries, strict=True)
        standings = [Standing(label, entry, _figures(first, entry)) for label, (entry, _) in labelled]
        standings.sort(key=lambda own: (own.score is None, own.score.value if own.score else 0))
        return cls(replace(first, title=title or (first.title if len(scorecards) == 1 else None)), standings)

    @property
    def title(self) -> str:
        """The user's title, or else the names of the suite and the data."""
        return self.scorecard.title or f"The {self.scorecard.suite} benchmark on {self.scorecard.data}"

    @property
    def provenance(self) -> str:
        """A sentence that says what must be the same for other figures to compare with these."""
        card = self.scorecard
        return (
            f"Suite {card.suite}, version {card.suite_version}; {card.fingerprint} of {card.data}, "
            f"{card.seconds:,.0f} s in all; greedy decoding, {card.text_rule} text rule."
        )

    @property
    def tables(self) -> list[Table]:
        """The figures, each with its interval on a second line. The first table is the main one."""
        tables = []
        for title, headings in grouped(self.scorecard.headings, lambda heading: heading.table).items():
            rows = [["Model", *(heading.title for heading in headings)]]
            for own in self.standings:
                values = (_shown(own.figures[title][heading.title], heading.kind) for heading in headings)
                rows.append([own.label + _WARNED * bool(own.entry.warnings), *values])
            tables.append(Table(title, rows if len(headings) <= _MOST_COLUMNS else list(zip(*rows, strict=True))))
        return tables

    @property
    def models(self) -> Table:
        """What exactly each label stands for."""
        rows = [["Model", "Name", "Revision", "Weights", "Attacked on"]]
        for label, entry in ((own.label, own.entry) for own in self.standings):
            name, revision = " + ".join([*entry.defenses, entry.model]), (entry.revision or "-")[:12]
            how = [
                entry.device,
                entry.precision,
                f"seed {entry.seed}",
                entry.fitted_on and f"fitted on {entry.fitted_on}",
            ]
            rows.append([label, name, revision, f"#{entry.weights}", ", ".join(filter(None, how))])
        return Table("Models", rows)

    @property
    def notes(self) -> list[str]:
        """How to read the tables, what they rest on, and which figures may flatter their model."""
        notes = [self.scorecard.protocol, "The most robust model is first. The ranges are 95% intervals."]
        if any(word in value for row in self.tables[0].rows[1:] for value in row[1:] for word in _ENDLESS.values()):
            notes.append('"clean" means half the words lost without an attack, and "never" that no attack did that.')
        return [*notes, self.provenance, *self.warnings]

    @property
    def warnings(self) -> list[str]:
        """Why a model has a star."""
        warnings = [f"{_WARNED} {own.label}: {text}" for own in self.standings for text in own.entry.warnings]
        return warnings + ["A stronger attack may do more to a model with a star."] * bool(warnings)

    @property
    def table(self) -> str:
        """The title, the main table and the notes, as text."""
        return "\n\n".join([wrapped([self.title]), in_terminal(self.tables[0]), wrapped(self.notes)])

    @property
    def details(self) -> str:
        """The other tables, as text."""
        return "\n\n".join(map(in_terminal, [*self.tables[1:], self.models]))

    def __str__(self) -> str:
        return self.table

    def __repr__(self) -> str:
        return f"<Leaderboard of {counted(len(self.standings), 'model')} in the suite {self.scorecard.suite}>"


def _check_comparable(first: Scorecard, other: Scorecard, names: str) -> None:
    facts = {
        "suites": lambda card: f"{card.suite} (version {card.suite_version})",
        "data": lambda card: card.fingerprint,
        "languages": lambda card: card.language,
        "figures": lambda card: ", ".join(f"{heading.table}: {heading.title}" for heading in card.headings),
    }
    for what, fact in facts.items():
        if fact(first) != fact(other):
            raise InputError(f"cannot rank {names}, whose {what} differ: {fact(first)} and {fact(other)}")


def _labels(entries: Sequence[tuple[Entry, str]]) -> list[str]:
    short = short_labels([entry.model for entry, _ in entries])
    labels = [" + ".join([*e.defenses, e.label or own]) for (e, _), own in zip(entries, short, strict=True)]
    places = short_labels([source for _, source in entries])
    return [own if labels.count(own) == 1 else f"{own} ({place})" for own, place in zip(labels, places, strict=True)]


def _figures(scorecard: Scorecard, entry: Entry) -> dict[str, dict[str, Estimate | None]]:
    figures: dict[str, dict[str, Estimate | None]] = {}
    for heading, shares in zip(scorecard.headings, entry.shares, strict=True):
        figures.setdefault(heading.table, {})[heading.title] = _pooled(shares, heading.kind) if shares else None
    return figures


def _pooled(shares: Sequence[Share], kind: Kind) -> Estimate:
    if kind == "breaking point":
        return median_estimate(map(breaking_snr, shares))
    if kind == "events":
        events = sum(bool(happened) for happened, _ in shares)
        return Estimate(events / len(shares), *share_interval(events, len(shares)))
    return bootstrap(shares)


def _shown(figure: Estimate | None, kind: Kind) -> str:
    def number(value: float) -> str:
        if math.isinf(value):
            return _ENDLESS[value]
        return f"{value if kind in ('decibels', 'breaking point') else 100 * value:.1f}"

    if figure is None:
        return "-"
    value, low, high = figure
    return number(value) if low is None or high is None else f"{number(value)}\n{number(low)} to {number(high)}"
