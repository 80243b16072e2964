"""How a model would write a text. Its loss for a text in another style would measure the style, not the words."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import regex

from mishear.core.text import lower_case, without_markup, words_of
from mishear.scoring.text_rules import UNSPACED_SCRIPTS

_UNSPACED = regex.compile(f"[{UNSPACED_SCRIPTS}]")
_FULL_WORD = regex.compile(rf"[{UNSPACED_SCRIPTS}]|\p{{L}}{{3,}}")
_FEWEST_WORDS = 4  # spelled letters and a word or two show no habit of case or punctuation


class Style(NamedTuple):
    """The defaults are those of OpenAI's checkpoints. Fine-tuning often leaves a model with its corpus's style."""

    opens_with_space: bool = True
    has_lower_case: bool = True
    has_upper_case: bool = True
    is_punctuated: bool = True
    closes_with_stop: bool = True

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        """Read the style off texts exactly as a model wrote them. A habit counts if any of them shows it."""
        opens_with_space = any(text.startswith(" ") or _UNSPACED.match(text) for text in texts)
        if len(_FULL_WORD.findall(" ".join(texts))) < _FEWEST_WORDS:
            return cls(opens_with_space)
        return cls(
            opens_with_space,
            has_lower_case=not all(text.isupper() for text in texts),
            has_upper_case=not all(text.islower() for text in texts),
            is_punctuated=any(words_of(text) != text.split() for text in texts),
            closes_with_stop=not all(text[-1].isalnum() for text in texts),
        )

    @classmethod
    def of_vocabulary(cls, pieces: Iterable[str]) -> Self:
        """Return the fullest style in which these tokens can write."""
        letters = {piece for piece in pieces if len(piece) == 1}
        return cls(False, any(map(str.islower, letters)), any(map(str.isupper, letters)), *["." in letters] * 2)

    def written(self, text: str, language: str | None) -> str:
        """Return the text in this style, without the opening space."""
        text = without_markup(text)
        if not self.is_punctuated:
            text = " ".join(words_of(text))
        if not self.has_lower_case:
            text = text.upper()
        elif not self.has_upper_case:
            text = lower_case(text, language)
        elif text.isupper() or text.islower():
            text = lower_case(text, language).capitalize()
            text = regex.sub(r"\bi\b", "I", text) if language in (None, "en") else text
        return f"{text}." if self.closes_with_stop and text[-1:].isalnum() and not _UNSPACED.match(text[-1]) else text

    def opened(self, text: str) -> str:
        """Return the text with the space that opens a window, where there is one."""
        return f" {text}" if self.opens_with_space and text and not _UNSPACED.match(text) else text
