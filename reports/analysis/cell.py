"""A row of `summary.csv`."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from mishear.reports.analysis.grouping import grouped
from mishear.run_files.rows import model_name, system_name
from mishear.scoring.budgets import Budget
from mishear.scoring.intervals import Estimate
from mishear.scoring.text_rules import BASIC


@dataclass(frozen=True)
class Cell:
    """The pooled figures of one model at one budget. docs/files.md describes each, as a column of `summary.csv`.

    Rates are fractions, over the utterances whose attack did not fail. A figure that does not apply is None.
    Fields that end in `_low` and `_high` are the ends of a 95% interval.
    """

    recognizer: str
    attack: str
    threat: str
    eps: float
    steps: int
    step_size: float | None
    target: str | None
    utterances: int
    failures: int
    lost_in_rounding: int
    wer: float | None = None
    cer: float | None = None
    feature_wer: float | None = None
    feature_cer: float | None = None
    target_wer: float | None = None
    target_hit_rate: float | None = None
    snr_db: float | None = None
    objective: str | None = None
    separator: str | None = None
    made_against: str | None = None
    mer: float | None = None
    wil: float | None = None
    wip: float | None = None
    hits: int | None = None
    substitutions: int | None = None
    deletions: int | None = None
    insertions: int | None = None
    cer_between_outputs: float | None = None
    si_sdr_db: float | None = None
    si_sdri_db: float | None = None
    ds_db: float | None = None
    dsa_db: float | None = None
    steps_taken: float | None = None
    seconds: float | None = None
    unchanged: int = 0
    wer_low: float | None = None
    wer_high: float | None = None
    feature_wer_low: float | None = None
    feature_wer_high: float | None = None
    target_wer_low: float | None = None
    target_wer_high: float | None = None
    compared_with: str | None = None
    wer_difference: float | None = None
    wer_difference_low: float | None = None
    wer_difference_high: float | None = None
    peak_db: float | None = None
    above_mask: float | None = None
    mask_excess: float | None = None
    restarts: int = 1
    decoder: str | None = None
    defenses: str | None = None
    through: str | None = None
    naive_wer: float | None = None
    naive_wer_low: float | None = None
    naive_wer_high: float | None = None
    naive_target_hit_rate: float | None = None
    normalizer: str = BASIC.name
    language: str | None = None
    unspaced: bool = False  # written without spaces between words
    words_lost: float | None = None
    words_lost_low: float | None = None
    words_lost_high: float | None = None
    words_lost_difference: float | None = None
    words_lost_difference_low: float | None = None
    words_lost_difference_high: float | None = None
    cer_low: float | None = None
    cer_high: float | None = None
    cer_difference: float | None = None
    cer_difference_low: float | None = None
    cer_difference_high: float | None = None
    loops: int | None = None  # a count of transcripts, as are its interval and the next
    loops_low: float | None = None
    loops_high: float | None = None
    language_switches: int | None = None
    eps_is_snr: bool = False
    holds_silence: bool = False  # the budget lets the attacker erase the speech
    wer_after: dict[str, float] = field(default_factory=dict)  # by channel
    wer_low_after: dict[str, float] = field(default_factory=dict)
    wer_high_after: dict[str, float] = field(default_factory=dict)
    target_hit_rate_after: dict[str, float] = field(default_factory=dict)
    words_lost_after: dict[str, float] = field(default_factory=dict)
    words_lost_low_after: dict[str, float] = field(default_factory=dict)
    words_lost_high_after: dict[str, float] = field(default_factory=dict)
    cer_after: dict[str, float] = field(default_factory=dict)
    cer_low_after: dict[str, float] = field(default_factory=dict)
    cer_high_after: dict[str, float] = field(default_factory=dict)
    target_hit_rate_low_after: dict[str, float] = field(default_factory=dict)
    target_hit_rate_high_after: dict[str, float] = field(default_factory=dict)
    left_out: int | None = None  # utterances that the run never scored; None where it did not record them
    target_hit_rate_low: float | None = None
    target_hit_rate_high: float | None = None
    naive_target_hit_rate_low: float | None = None
    naive_target_hit_rate_high: float | None = None
    naive_words_lost: float | None = None
    naive_words_lost_low: float | None = None
    naive_words_lost_high: float | None = None
    naive_cer: float | None = None
    naive_cer_low: float | None = None
    naive_cer_high: float | None = None
    label: str = ""  # what tables and figures call the model
    run: str | None = None  # only in a comparison

    @property
    def model(self) -> str:
        """The model's full name, which includes its separator and, in a comparison, its run."""
        return in_run(self.run, model_name(system_name(self.recognizer, self.separator), self.made_against))

    @property
    def budget(self) -> str:
        """The budget's name in tables, such as "clean", "eps 0.1" or "30 dB"."""
        return Budget(self.eps, self.eps_is_snr).label

    @property
    def scored(self) -> int:
        """The number of utterances that the rates count."""
        return self.utterances - self.failures

    @property
    def is_muting(self) -> bool:
        """Whether the attacker's target is an empty transcript."""
        return self.target == ""

    def estimate(self, key: str, channel: str | None = None) -> Estimate | None:
        """Return a figure such as "wer" or "cer_difference" with its interval, or None if this cell lacks it.

        With a `channel`, it is the figure after that.
        """
        names = [f"{key}{end}" for end in ("", "_low", "_high")]
        value, low, high = (getattr(self, f"{n}_after").get(channel) if channel else getattr(self, n) for n in names)
        return None if value is None else Estimate(value, low, high)


def in_run(run: str | None, name: str) -> str:
    """Put a run's label before a name or a remark. A run that is reported alone has the label None."""
    return name if run is None else f"{run}: {name}"


def by_model(cells: Iterable[Cell]) -> dict[str, list[Cell]]:
    """Return each model's cells, from the smallest budget to the largest."""
    return {model: in_budget_order(own) for model, own in grouped(cells, lambda cell: cell.model).items()}


def budget_labels(cells: Iterable[Cell]) -> list[str]:
    """Return the names of the cells' budgets, once each and from the smallest to the largest."""
    return list(dict.fromkeys(cell.budget for cell in in_budget_order(cells)))


def in_budget_order(cells: Iterable[Cell]) -> list[Cell]:
    """Sort cells from clean audio to the budget that allows the most."""
    return sorted(cells, key=lambda cell: Budget(cell.eps, cell.eps_is_snr).severity)
