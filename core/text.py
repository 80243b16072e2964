"""The one rule by which every transcript is compared and learned."""

import re
import unicodedata

_APOSTROPHES = str.maketrans(dict.fromkeys("\u2018\u2019\u02bc`\u00b4", "'"))
_SPOKEN = "'&%@#"  # punctuation to Unicode, but part of what was said
_QUOTE_MARK = re.compile(r"(?<!\w)'|'(?!\w)")


def normalize(text: str) -> str:
    """Upper-case, turn punctuation into spaces except apostrophes inside words, and collapse white space."""
    text = unicodedata.normalize("NFKC", text.translate(_APOSTROPHES)).upper()
    text = "".join(" " if c not in _SPOKEN and unicodedata.category(c).startswith("P") else c for c in text)
    return " ".join(_QUOTE_MARK.sub(" ", text).split())


def same_words(first: str, second: str) -> bool:
    return normalize(first) == normalize(second)
