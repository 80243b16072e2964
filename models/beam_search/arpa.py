"""Reads a word n-gram model in ARPA format."""

import re
from array import array
from collections.abc import Iterator
from math import log
from pathlib import Path

import numpy as np

from mishear.core.errors import InputError
from mishear.models.beam_search.ngrams import NgramModel, Ngrams

_NEVER = -99  # ARPA's log-probability of what cannot occur. Minus infinity would not survive a weight of 0.

# Numbered, and in bytes: text would also be split at the Unicode spaces that some words hold.
_Lines = Iterator[tuple[int, bytes]]


def read_arpa(path: Path) -> tuple[list[str], NgramModel]:
    """Return a file's words, and its model, which knows them by their places in that list."""
    try:
        with path.open("rb") as file:
            return _read(enumerate(file, 1))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"cannot read {path}: its words are not in UTF-8") from None
    except ValueError as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _read(lines: _Lines) -> tuple[list[str], NgramModel]:
    if not any(line.rstrip().endswith(b"\\data\\") for _, line in lines):
        raise ValueError("it has no line \\data\\; give an unpacked ARPA file in UTF-8, not a binary one")
    counts, heading = _counts(lines)
    numbers: dict[bytes, int] = {}
    orders = []
    for length, count in enumerate(counts, 1):
        _expect(f"\\{length}-grams:", heading)
        ngrams, heading = _section(lines, length, numbers)
        if len(ngrams.words) != count:
            raise ValueError(f"its header counts {count} {length}-grams, and it has {len(ngrams.words)}")
        orders.append(ngrams)
    _expect("\\end\\", heading)
    words = [word.decode() for word in numbers]
    return words, NgramModel.of(words, orders)


def _counts(lines: _Lines) -> tuple[list[int], tuple[int, bytes]]:
    """Return the header's number of n-grams of each length, and the line after them."""
    counts = []
    for number, line in lines:
        if found := re.fullmatch(rb"\s*ngram\s+\d+\s*=\s*(\d+)\s*", line):
            counts.append(int(found[1]))
        elif line.strip():
            if not counts:
                raise ValueError(f"line {number} should be ngram 1=COUNT")
            return counts, (number, line)
    raise ValueError("it ends in its header")


def _expect(wanted: str, heading: tuple[int, bytes]) -> None:
    number, line = heading
    if line.strip() != wanted.encode():
        raise ValueError(f"line {number} should be {wanted}")


def _section(lines: _Lines, length: int, numbers: dict[bytes, int]) -> tuple[Ngrams, tuple[int, bytes]]:
    """Return the n-grams up to the next heading, and that heading. The 1-grams add their words to `numbers`."""
    words, logs, stop = array("i"), array("f"), length + 1
    number_of = numbers.__getitem__ if length > 1 else lambda word: numbers.setdefault(word, len(numbers))
    for number, line in lines:
        if not (cells := line.split()):
            continue
        if cells[0].startswith(b"\\"):
            natural = np.frombuffer(logs, np.float32).clip(min=_NEVER) * log(10)
            return Ngrams(np.frombuffer(words, np.intc).reshape(-1, length), *natural.reshape(-1, 2).T), (number, line)
        try:
            log_prob, back_off = float(cells[0]), float(cells[stop]) if len(cells) > stop else 0.0
            if not (stop <= len(cells) <= stop + 1 and log_prob <= 0 and back_off < -_NEVER):
                raise ValueError
            words.extend(map(number_of, cells[1:stop]))
        except ValueError:
            form = f"a log-probability of at most 0, {length} word(s) and perhaps a back-off"
            raise ValueError(f"line {number} should have {form}") from None
        except KeyError as error:
            word = error.args[0].decode(errors="replace")
            raise ValueError(f"line {number} has the word {word!r}, which its 1-grams lack") from None
        logs.extend((log_prob, back_off))
    raise ValueError(f"it ends among its {length}-grams, without \\end\\")
