"""Numbers, currency, % and & in words, from the Unicode CLDR's rules and names for each language."""

import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from functools import cache

import regex
from babel import Locale, UnknownLocaleError
from babel.lists import format_list
from babel.numbers import get_currency_name, get_decimal_symbol, get_group_symbol
from babel.units import get_unit_name
from unicode_rbnf import FormatPurpose, RbnfEngine
from unicode_rbnf.engine import RbnfError

_CURRENCIES = {"$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "₹": "INR", "₽": "RUB", "₺": "TRY", "₩": "KRW"}
_SIGN = f"[{''.join(_CURRENCIES)}]"
_YEARS = range(1100, 2100)  # bare numbers that are read as years
_LONGEST_NUMBER = 12  # digits; a longer one is a code, and is read digit by digit


def read_numerals(text: str, language: str) -> str:
    """Do the work of `spell_numerals`."""
    if (reader := _reader(language)) is None:
        return text
    try:
        return " ".join(reader.read(text).split())
    except RbnfError:  # a few languages lack a rule, such as that for negative numbers
        return text


@dataclass(frozen=True)
class _Reader:
    locale: Locale
    engine: RbnfEngine

    def read(self, text: str) -> str:
        group, point = (regex.escape(symbol(self.locale)) for symbol in (get_group_symbol, get_decimal_symbol))
        group = r"\s" if get_group_symbol(self.locale).isspace() else group
        amount = (
            rf"(?P<minus>(?<!\S)[-\u2212])?(?:(?P<sign>{_SIGN}) ?)?"
            rf"(?P<whole>\d{{1,3}}(?:{group}\d{{3}})+(?!\d)|\d+)(?:{point}(?P<fraction>\d+))?"
            r"(?:(?P<suffix>(?i:st|nd|rd|th|'?s))\b|(?P<scale> (?i:thousand|[mb]illion|trillion))\b)?"
            rf"(?: ?(?P<sign>{_SIGN})(?!\d))?"
        )
        text = regex.sub(r"(?<=\d):(?:00\b|(?=\d))", " ", text)  # a time, whose full hour has no minutes
        text = regex.sub(amount, lambda found: f" {self._amount(found)} ", text)
        text = regex.sub(_SIGN, lambda sign: f" {self._currency(sign[0], 2)} ", text)
        text = text.replace("%", f" {get_unit_name('concentr-percent', locale=self.locale) or '%'} ")
        text = text.replace("&", f" {format_list(['', ''], locale=self.locale)} ")
        return regex.sub(r" +(?=[.,;!?](?:\s|$))", "", text)

    def _amount(self, found: regex.Match[str]) -> str:
        whole, fraction = _ascii_digits(found["whole"]), _ascii_digits(found["fraction"] or "")
        sign, scale, suffix = found["sign"], found["scale"] or "", (found["suffix"] or "").lower()
        if len(whole) > _LONGEST_NUMBER or (whole.startswith("0") and len(whole) > 1):
            return self._digit_by_digit(whole + fraction)
        number = -int(whole) if found["minus"] else int(whole)
        if sign and len(fraction) == 2 and not scale:
            cents = self._words(int(fraction)) if int(fraction) else ""
            unit = "cents" * (sign in "$€" and self.locale.language == "en" and bool(cents))
            return f"{self._words(number)} {self._currency(sign, number)} {cents} {unit}"
        if fraction:
            words = f"{self._words(number)} {self._point()} {self._digit_by_digit(fraction)}"
        elif suffix in ("st", "nd", "rd", "th"):
            words = self._words(number, FormatPurpose.ORDINAL)
        else:
            is_year = number in _YEARS and found["whole"].isdigit() and not (sign or scale)
            words = self._words(number, FormatPurpose.YEAR if is_year else FormatPurpose.CARDINAL)
            words = regex.sub("y$", "ie", words) + "s" if suffix else words
        return f"{words}{scale} {self._currency(sign, 2 if fraction or scale else number) if sign else ''}"

    def _words(self, number: int | Decimal, purpose: FormatPurpose = FormatPurpose.CARDINAL) -> str:
        counting = self.engine.format_number(number)
        if purpose == FormatPurpose.CARDINAL:
            words = counting.text_by_ruleset.get("spellout-numbering", counting.text)
        else:
            try:
                words = self.engine.format_number(number, purpose).text
            except ValueError:  # the language has no rules of its own for that purpose
                words = counting.text
        return words.replace("\u00ad", "")

    def _digit_by_digit(self, digits: str) -> str:
        return " ".join(self._words(int(digit)) for digit in digits)

    def _point(self) -> str:
        """The word for the decimal separator, which the rules give only inside a number. Some languages have none."""
        try:
            word = self._words(Decimal("2.3")).removeprefix(self._words(2)).removesuffix(self._words(3)).strip()
        except RbnfError:
            return ""
        return word if regex.fullmatch(r"[\p{L}\p{M}]+", word) else ""

    def _currency(self, sign: str, count: int) -> str:
        name = get_currency_name(_CURRENCIES[sign], count, self.locale)
        return name.split()[-1] if self.locale.language == "en" else name  # "dollars", not "US dollars"


@cache
def _reader(language: str) -> _Reader | None:
    try:
        return _Reader(Locale.parse(language), RbnfEngine.for_language(language))
    except (ValueError, UnknownLocaleError):
        return None


def _ascii_digits(text: str) -> str:
    return "".join(str(unicodedata.digit(character)) for character in text if character.isdigit())
