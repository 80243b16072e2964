"""One transcript from several, word by word, in the manner of ROVER (Fiscus, 1997)."""

from collections import Counter
from collections.abc import Sequence

from rapidfuzz.distance import Levenshtein

from mishear.core.text import lower_case, without_markup, words_of
from mishear.core.transcript import Transcript


def vote(texts: Sequence[str]) -> str:
    """Align all to the most central one, and take the commonest reading of each of its words and gaps.

    The result reached the length cap if most of the texts did, and is in their commonest language.
    """
    winner = texts[0] if len(set(texts)) == 1 else _winning_text(texts)
    if not (decoded := [text for text in texts if isinstance(text, Transcript)]):
        return winner
    ((language, _),) = Counter(text.language for text in decoded).most_common(1)
    return Transcript(winner, 2 * sum(text.reached_cap for text in decoded) > len(decoded), language)


def _winning_text(texts: Sequence[str]) -> str:
    written = [words_of(without_markup(text)) for text in texts]
    ballots = [list(map(lower_case, words)) for words in written]
    centre = min(ballots, key=lambda words: sum(Levenshtein.distance(words, other) for other in ballots))
    readings = zip(*(_readings(centre, words) for words in ballots), strict=True)
    own = _readings(centre, centre)
    winners = " ".join(_commonest(slot, tie_break) for slot, tie_break in zip(readings, own, strict=True)).split()
    if winners in ballots:
        return texts[ballots.index(winners)]  # with its punctuation, which a text rule may read
    spellings = {lower_case(word): word for words in written for word in words}
    return " ".join(spellings[word] for word in winners)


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
