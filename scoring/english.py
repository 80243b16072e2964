"""Whisper's published normaliser for English (Radford et al., 2022, appendix C)."""

import json
import re
from collections.abc import Callable
from functools import cache
from importlib.resources import files

from mishear.core.numerals import spell_numerals

# Numerals that are said one after another, as in "1, 3, 7", "412-268", "007" or an endless number. A comma before
# three digits parts thousands, and "5, 1990" ends a date.
_SERIES = re.compile(
    r"(?<![\w.,/$£€])(?!\d\d?, \d{4}\b)"
    r"(?:\d+(?:(?:[,.;]? | ?[-\u2013] ?|:|,(?!\d{3}\b))\d+)+|\d(?:\.\d){2,}|0\d+|\d{40,})"
    r"(?!\w|[.,/]\d)"
)


def normalize_english(text: str) -> str:
    """Apply Whisper's normaliser, mending two gaps in it.

    It joins "one three seven" into 137 and leaves "1, 3, 7" apart, so such a series is first spelled out.
    And it leaves a full stop of "wait..." behind as a word.
    """
    text = _SERIES.sub(lambda series: spell_numerals(" ".join(re.findall(r"\d", series[0])), "en"), text)
    return " ".join(word for word in _whisper_normalizer()(text).split() if word.strip("."))


@cache
def _whisper_normalizer() -> Callable[[str], str]:
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer  # takes seconds

    # transformers has the British-American table only inside a Whisper checkpoint.
    table = files("whisper_normalizer") / "normalizers" / "english.json"
    return EnglishTextNormalizer(json.loads(table.read_text(encoding="utf-8")))
