"""The rules by which a run compares transcripts."""

from dataclasses import dataclass
from functools import lru_cache

import regex

from mishear.core.text import lower_case, spoken, without_markup, words_of
from mishear.scoring.english import normalize_english
from mishear.scoring.languages import UNSPACED_SCRIPTS

RULE_NAMES = ("basic", "english")
_WORD = regex.compile(rf"[{UNSPACED_SCRIPTS}]|[^\s{UNSPACED_SCRIPTS}]+")


@dataclass(frozen=True)
class TextRule:
    """A way to make texts comparable. Called on a text, it returns its words in lower case, without markup.

    "basic" drops punctuation, and spells out numerals if `language` is the code of another language than English.
    "english" is Whisper's normaliser, which also evens out numbers, titles, contractions and British spellings.
    """

    name: str = "basic"
    language: str | None = None

    def __call__(self, text: str) -> str:
        return _apply(self, str(text))

    def words(self, text: str) -> list[str]:
        """Split a text into its words. In a script without spaces, each character stands for a word."""
        text = self(text)
        return text.split() if text.isascii() else _WORD.findall(text)

    def same_words(self, first: str, second: str) -> bool:
        """Say whether two texts have the same words under this rule."""
        return self.words(first) == self.words(second)


BASIC = TextRule()


@lru_cache(maxsize=2**16)  # an attack asks about the same texts at every step
def _apply(rule: TextRule, text: str) -> str:
    if rule.name == "english":
        return normalize_english(without_markup(text).replace("\u2019", "'"))
    text = without_markup(text) if rule.language in (None, "en") else spoken(text, rule.language)
    return lower_case(" ".join(words_of(text)), rule.language)
