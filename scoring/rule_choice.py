"""Which text rule suits a run."""

import re
from collections.abc import Sequence

from mishear.core.text import without_markup
from mishear.scoring.languages import language_of
from mishear.scoring.text_rules import RULE_NAMES, TextRule

NORMALIZERS = ("auto", *RULE_NAMES)
_DIGIT = re.compile(r"\d")


def choose_rule(
    normalizer: str, references: Sequence[str], writes_prose: bool, language: str | None = None
) -> TextRule:
    """Return the rule of a run. "auto" is the English one for English, if a model writes prose or a text has digits.

    A `language` of None is read from the references, where it can matter.
    """
    needs_english = writes_prose or any(_DIGIT.search(without_markup(t)) for t in references if _DIGIT.search(t))
    if language is None and (needs_english or normalizer == "english" or not all(map(str.isascii, references))):
        language = language_of(references)
    if normalizer == "auto":
        return TextRule("english" if needs_english and is_english(language) else "basic", language)
    return TextRule(normalizer, language)


def is_english(language: str | None) -> bool:
    """Say whether a language code is that of English. Speech of an unknown language is taken for English."""
    return language in (None, "en")
