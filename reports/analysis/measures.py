"""The rates that can lead a report, and the choice among them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rapidfuzz.distance import Levenshtein

from mishear.reports.analysis.cell import Cell
from mishear.reports.wording import capitalized
from mishear.run_files.rows import Result

# Added words drive an error rate once they are a fifth of it. Without a loop they must also make five points.
_ADDED_SHARE, _ADDED_POINTS = 0.2, 0.05


@dataclass(frozen=True)
class Measure:
    """A rate that is pooled over utterances. `count` gives one utterance's numerator and denominator."""

    key: str  # its column in summary.csv
    in_titles: str
    phrase: str  # in a sentence, before a model's name
    count: Callable[[Result], tuple[int, int]]

    @property
    def title(self) -> str:
        """Its short name, with a capital."""
        return capitalized(self.in_titles)


def _edits(row: Result, split: Callable[[str], Sequence[str]]) -> tuple[int, int]:
    said, heard = ([split(row.rule(text)) for text in texts] for texts in (row.references, row.hypotheses))
    return sum(map(Levenshtein.distance, said, heard)), sum(map(len, said))


def _lost(row: Result) -> tuple[int, int]:
    return row.words_lost, row.word_count


WER = Measure("wer", "WER", "the word error rate of", lambda row: _edits(row, str.split))
CER = Measure("cer", "CER", "the character error rate of", lambda row: _edits(row, lambda text: text.replace(" ", "")))
WORDS_LOST = Measure("words_lost", "words lost", "the share of words lost by", _lost)
MEASURES = (WER, CER, WORDS_LOST)


def error_rate_for(cells: Sequence[Cell]) -> Measure:
    """Return the WER, or the CER if a language is written without spaces."""
    return CER if any(cell.unspaced for cell in cells) else WER


def leading_measure(cells: Sequence[Cell]) -> Measure:
    """Return the error rate that suits the language, or words lost if loops or added words drive it in any cell."""
    return WORDS_LOST if any(map(_is_driven_by_added_words, cells)) else error_rate_for(cells)


def hits_title(cells: Sequence[Cell]) -> str | None:
    """Name the share of utterances that say the attacker's target, or return None if no attack had one."""
    if not (targeted := [cell for cell in cells if cell.eps and cell.target_hit_rate is not None]):
        return None
    return "Muted" if all(cell.is_muting for cell in targeted) else "Target hit"


def _is_driven_by_added_words(cell: Cell) -> bool:
    if (rate := cell.estimate(error_rate_for([cell]).key)) is None or cell.words_lost is None:
        return False
    added = rate.value - cell.words_lost
    return rate.value > 1 or (added > _ADDED_SHARE * rate.value and (added >= _ADDED_POINTS or bool(cell.loops)))
