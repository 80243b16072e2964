"""A word bigram model, for a corpus that comes without one."""

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from math import log10

_DISCOUNT = 0.75  # taken from each pair's count and shared out by the words' own frequencies; the usual value
_NEVER = -99  # ARPA's log-probability of what cannot occur


def bigram_arpa(texts: Iterable[str]) -> str:
    """Return the model of these texts in ARPA format, with interpolated absolute discounting."""
    pairs = Counter(pair for text in texts for pair in pairwise(["<s>", *text.split(), "</s>"]))
    firsts, seconds = (Counter(pair[place] for pair in pairs.elements()) for place in (0, 1))
    alone = {word: count / seconds.total() for word, count in seconds.items()}
    spare = {word: _DISCOUNT * kinds / firsts[word] for word, kinds in Counter(first for first, _ in pairs).items()}
    unigrams = [
        f"{log10(alone[word]) if word in alone else _NEVER}\t{word}\t{log10(spare.get(word, 1))}"
        for word in ("<unk>", "<s>", *alone)
    ]
    bigrams = [
        f"{log10((count - _DISCOUNT) / firsts[first] + spare[first] * alone[second])}\t{first} {second}"
        for (first, second), count in pairs.items()
    ]
    header = "\\data\\", f"ngram 1={len(unigrams)}", f"ngram 2={len(bigrams)}"
    return "\n".join([*header, "\n\\1-grams:", *unigrams, "\n\\2-grams:", *bigrams, "\n\\end\\\n"])
