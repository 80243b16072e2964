"""The one rule by which every transcript is compared and learned."""

import re
import unicodedata

_APOSTROPHES = re.compile("[\u2018\u2019\u02bc`\u00b4]")
_SPOKEN = "'&%@#"  # punctuation to Unicode, but part of what was said
_QUOTE_MARK = re.compile(r"'(?:(?<!\w')|(?!\w))")


class _Unpunctuated(dict[int, str]):
    """A table for `str.translate` that fills as characters come up."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        is_silent = character not in _SPOKEN and unicodedata.category(character).startswith("P")
        return self.setdefault(code, " " if is_silent else character)


_UNPUNCTUATED = _Unpunctuated()


def normalize(text: str) -> str:
    """Upper-case, turn punctuation into spaces except apostrophes inside words, and collapse white space."""
    text = unicodedata.normalize("NFKC", _APOSTROPHES.sub("'", text)).upper().translate(_UNPUNCTUATED)
    return " ".join(_QUOTE_MARK.sub(" ", text).split())


def same_words(first: str, second: str) -> bool:
    return normalize(first) == normalize(second)
