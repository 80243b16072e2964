"""The language and the script in which texts are written."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Any

import regex

from mishear.core.text import lower_case, without_markup

UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_UNSPACED = regex.compile(f"[{UNSPACED_SCRIPTS}]")
_OTHER_WORD = regex.compile(rf"[^\W\d{UNSPACED_SCRIPTS}]+")
_NO_EVIDENCE = regex.compile(r"\b[a-z]\b|\d")  # spelled letters and digits look like any language
_MOST_CHARACTERS = 20_000  # of the sample from which the language is told
_LIKE_ENGLISH = ("pcm", "sco")  # Nigerian Pidgin and Scots, for which English commands and names are often taken
_PLAIN_ODDS = 1000  # against English; a few English names reach about 50
_JAPANESE = ("HIRAGANA", "KATAKANA", "KATAKANA-HIRAGANA", "IDEOGRAPHIC")


def language_of(texts: Iterable[str]) -> str | None:
    """Return the code of the language that the texts are plainly in, or None if they are too few to tell."""
    sample = " ".join(sorted(set(texts)))[:_MOST_CHARACTERS]
    chances = dict(_identifier().rank(_NO_EVIDENCE.sub("", lower_case(without_markup(sample)))))
    chances["en"] += sum(chances.pop(code, 0) for code in _LIKE_ENGLISH)
    best = max(chances, key=chances.__getitem__)
    return best if chances[best] > 0.5 or chances[best] > _PLAIN_ODDS * chances["en"] else None


def is_unspaced(texts: Iterable[str]) -> bool:
    """Say whether the texts are mostly in a script that has no spaces between words, such as Chinese or Thai."""
    text = " ".join(texts)
    return not text.isascii() and len(_UNSPACED.findall(text)) > len(_OTHER_WORD.findall(text))


def changes_script(reference: str, hypothesis: str) -> bool:
    """Say whether most of a transcript's letters are of a script that its reference does not use."""
    if reference.isascii() and hypothesis.isascii():
        return False
    said, heard = _scripts(reference), _scripts(hypothesis)
    return bool(said) and 2 * sum(count for script, count in heard.items() if script not in said) > heard.total()


def _scripts(text: str) -> Counter[str]:
    """A letter's Unicode name begins with its script. Japanese mixes several, which count as one."""
    letters = filter(str.isalpha, unicodedata.normalize("NFKC", without_markup(text)))
    scripts = (unicodedata.name(letter, "").partition(" ")[0] for letter in letters)
    return Counter("CJK" if script in _JAPANESE else script for script in scripts)


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # most runs never need its model

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
