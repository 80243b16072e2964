"""Numerals in words. Most texts have none, and never need the packages that read them."""

import regex

_MAY_NEED_SPELLING = regex.compile(r"[\d%&\p{Currency_Symbol}]")


def spell_numerals(text: str, language: str) -> str:
    """Write out the numerals of a text. They stay as they are in a language for which the CLDR has no rules."""
    if not _MAY_NEED_SPELLING.search(text):
        return text
    from mishear.core.numeral_reader import read_numerals

    return read_numerals(text, language)
