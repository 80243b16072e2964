"""One transcript from several, word by word, in the manner of ROVER (Fiscus, 1997)."""

from collections import Counter
from collections.abc import Sequence

from rapidfuzz.distance import Levenshtein

from mishear.core.text import normalize


def vote(texts: Sequence[str]) -> str:
    """Align all to the most central one, and take the commonest reading of each of its words and gaps."""
    if len(set(texts)) == 1:
        return texts[0]
    ballots = [normalize(text).split() for text in texts]
    centre = min(ballots, key=lambda words: sum(Levenshtein.distance(words, other) for other in ballots))
    readings = zip(*(_readings(centre, words) for words in ballots), strict=True)
    own = _readings(centre, centre)
    winners = [_commonest(slot, tie_break) for slot, tie_break in zip(readings, own, strict=True)]
    return " ".join(filter(None, winners))


def _readings(centre: list[str], words: list[str]) -> list[str]:
    """What `words` has in the gap before each word of `centre`, in that word's place, and after the last."""
    slots = [text for word in centre for text in ("", word)] + [""]
    for edit in Levenshtein.editops(centre, words):
        gap = 2 * edit.src_pos
        if edit.tag == "insert":
            slots[gap] = f"{slots[gap]} {words[edit.dest_pos]}".strip()
        else:
            slots[gap + 1] = words[edit.dest_pos] if edit.tag == "replace" else ""
    return slots


def _commonest(readings: Sequence[str], tie_break: str) -> str:
    counts = Counter(readings)
    return max(counts, key=lambda reading: (counts[reading], reading == tie_break))
