"""The words of a text: without markup, as they were said, and without punctuation or case."""

import html
import unicodedata

import regex

from mishear.core.numerals import spell_numerals

_APOSTROPHES = regex.compile("[\u2018\u2019\u02bc`\u00b4]")
# The signs ' & % @ # are punctuation to Unicode, but part of what was said. So is a separator inside a number.
_PUNCTUATION = regex.compile(r"(?!['&%@#]|(?<=\d)[.,:/\u066b\u066c]\d|(?<!\S)[-.]\d)\p{P}")
_QUOTE_MARK = regex.compile(r"(?<!\w)'|'(?!\w)")
_INVISIBLE = regex.compile(r"(?!\s)[\p{Default_Ignorable_Code_Point}\p{Cf}\p{Cc}]")
_DOTLESS_I_LANGUAGES = ("tr", "az")

# Round brackets also hold words that were said, so they go only with the name of a sound.
_SOUNDS = (
    r"laugh\w*|chuckl\w+|giggl\w+|cough\w*|sigh(?:s|ing)?|sneez\w+|sniff\w*|gasp\w*|groan\w*|breath\w*|throat|smack\w*"
    r"|applause|clapping|cheer(?:s|ing)|music|singing|noises?|static|beep\w*|silence|pause|sil|unk|crosstalk"
    r"|inaudible|unintelligible|indistinct|unclear"
    r"|lach(?:t|en)|gelächter|applaus|beifall|musik|rires?|applaudissements|musique|risas|aplausos|música|笑|拍手"
)
_MARKUP = [
    (regex.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?i)\[laughter-([^\]\s]+)\]", r"\1"),  # Switchboard: a word that was said while laughing
        (r"\[([\w']+)/[\w']+\]", r"\1"),  # Switchboard: what was said, and what was meant
        (r"(?<=\p{L})\[[\p{L}']+\]-|-\[[\p{L}']+\](?=\p{L})", ""),  # Switchboard: the unsaid part of a broken word
        (r"(?<=\p{L})(?:_1\b|\(\d\))", ""),  # Switchboard, TED-LIUM and Sphinx: which pronunciation it was
        (r"(?<=\p{L}) (?='(?:s|t|d|m|re|ve|ll)(?![\w']))", ""),  # TED-LIUM: "it 's"
        (r"\[[^\[\]]*\]|\{[^{}]*\}|<[^<>\s](?:[^<>]*[^<>\s])?>|【[^【】]*】", " "),
        (rf"(?i)[(\uff08*](?:[\w-]+ ){{0,2}}(?:{_SOUNDS})(?: [\w-]+)?[)\uff09*]", " "),
        (r"(?i)\+\+\w+\+\+|(?<!\S)!sil\b|\bignore_time_segment_in_scoring\b|[♩-♬]", " "),
    )
]
_ENTITY = regex.compile(r"&#?\w+;")


def without_markup(text: str) -> str:
    """Drop what nobody said: tags such as `[noise]` and `<unk>`, a corpus's own markup, and invisible characters."""
    text = _INVISIBLE.sub("", _ENTITY.sub(lambda entity: html.unescape(entity[0]), text))
    for pattern, replacement in _MARKUP:
        text = pattern.sub(replacement, text)
    return " ".join(text.split())


def spoken(text: str, language: str | None = None) -> str:
    """Return a reference as it was said: without markup, and with numbers, currency, % and & in words.

    `language` is a code such as "de", and English if it is None. Case, letters and punctuation stay as they are.
    """
    return spell_numerals(without_markup(text), language or "en")


def words_of(text: str) -> list[str]:
    """Split a text at spaces and punctuation. Apostrophes inside words and separators inside numbers stay."""
    text = _PUNCTUATION.sub(" ", unicodedata.normalize("NFKC", _APOSTROPHES.sub("'", text)))
    return _QUOTE_MARK.sub(" ", text).split()


def lower_case(text: str, language: str | None = None) -> str:
    """Lower the case, which unlike raising it keeps every letter apart. In Turkish, I becomes a dotless i."""
    text = unicodedata.normalize("NFC", text).replace("İ", "i")
    return (text.replace("I", "\u0131") if language in _DOTLESS_I_LANGUAGES else text).lower()
