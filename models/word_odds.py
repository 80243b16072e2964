"""How firmly a CTC model still writes each word of a reference."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import regex
import torch
from rapidfuzz.distance import LCSseq
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mishear.models.alphabet import CtcAlphabet
from mishear.models.beam_search import BeamSearch
from mishear.models.ctc_losses import Spelling, frames_needed, spelling_losses
from mishear.models.piece_lattice import PlacedWord, word_chances
from mishear.models.subwords import SubwordAlphabet
from mishear.scoring.text_rules import UNSPACED_SCRIPTS

_STANDS_ALONE = regex.compile(f"[{UNSPACED_SCRIPTS}]")
_SUREST = -1e-14  # the highest log-probability that float64 still tells from certainty
_LEAST_CHANCE = 1e-200
_DRIFT = 3  # frames by which a model that writes pieces may move a word, as it readily does


class Window(NamedTuple):
    """The frames from just after the word before to just before the next one, and what they must say."""

    start: int
    stop: int
    spelling: Spelling


Windows = dict[int, Window]  # by the word's place in its reference
Placed = tuple[int, Window]  # an utterance's row in the batch, and a window in it
Labels = Sequence[int]


class _Word(NamedTuple):
    labels: tuple[int, ...]
    first: int  # frames
    last: int
    follows_space: bool


def find_windows(alphabet: CtcAlphabet, path: list[int], text: str) -> Windows:
    """Give each word of the text that the path writes the frames in which it does."""
    spaced_out = [label for letter in alphabet.encode(text) for label in (letter, alphabet.blank)]
    said, heard = _words(alphabet, spaced_out), _words(alphabet, path)
    texts = _texts(alphabet, heard)
    window = partial(_loose_window, alphabet, texts) if isinstance(alphabet, SubwordAlphabet) else _window
    return {
        block.src_start + offset: window(heard, block.dest_start + offset, len(path))
        for block in LCSseq.opcodes(_texts(alphabet, said), texts)
        if block.tag == "equal"
        for offset in range(block.src_end - block.src_start)
    }


def word_log_odds(alphabet: CtcAlphabet, log_probs: Tensor, words: Sequence[Placed]) -> Tensor:
    """Return the log-odds that each word is written in its window, against anything else."""
    written = _log_chances(alphabet, log_probs, words).clamp_max(_SUREST)
    return (written - (-written.expm1()).log()).float()


def log_odds_against(
    alphabet: CtcAlphabet, log_probs: Tensor, words: Sequence[Placed], rivals: Sequence[Sequence[Labels]]
) -> Tensor:
    """Return the log-odds that each word is written in its window, against its own rivals and against no word."""
    entries = [
        [
            (row, window._replace(spelling=window.spelling._replace(labels=labels)))
            for labels in (window.spelling.labels, (), *own)
            if frames_needed(labels) <= window.stop - window.start  # which may have narrowed since they were found
        ]
        for (row, window), own in zip(words, rivals, strict=True)
    ]
    chances = _log_chances(alphabet, log_probs, list(chain(*entries))).split(list(map(len, entries)))
    table = pad_sequence(list(chances), batch_first=True, padding_value=-torch.inf)
    return (table[:, 0] - table[:, 1:].logsumexp(dim=1)).float()


def likeliest_rivals(search: BeamSearch, frames: Tensor, window: Window, count: int) -> list[Labels]:
    """Return the best texts that the search finds in a window of an utterance's frames, without the window's word."""
    word = "".join(search.alphabet.labels[label] for label in window.spelling.labels)
    rivals: dict[str, Labels] = {}
    for text in map(search.text_of, search.paths(frames[window.start : window.stop])):
        if text and word not in text.split():
            rivals[text] = search.alphabet.encode(text)
        if len(rivals) == count:
            break
    return list(rivals.values())


def _log_chances(alphabet: CtcAlphabet, log_probs: Tensor, words: Sequence[Placed]) -> Tensor:
    table = torch.tensor([(row, window.start, window.stop) for row, window in words])
    rows, starts, stops = table.to(log_probs.device).T
    widest = max(window.stop - window.start for _, window in words)
    frames = (starts[:, None] + torch.arange(widest, device=log_probs.device)).clamp_max(log_probs.shape[1] - 1)
    # Float32 would round the probability of a clear word to 1, and leave it no gradient.
    excerpts = log_probs[rows[:, None], frames].double().log_softmax(dim=-1)
    if isinstance(alphabet, SubwordAlphabet):
        spellings = [window.spelling for _, window in words]
        placed = [PlacedWord(tuple(labels), not before, after) for labels, before, after in spellings]
        return word_chances(alphabet, excerpts.exp(), stops - starts, placed).clamp_min(_LEAST_CHANCE).log()
    return -spelling_losses(alphabet, excerpts, stops - starts, [window.spelling for _, window in words])


def _words(alphabet: CtcAlphabet, path: list[int]) -> list[_Word]:
    """In a script without spaces, each character is a word."""
    words: list[_Word] = []
    previous, follows_space, is_open = alphabet.blank, False, False
    for frame, label in enumerate(path):
        if label == alphabet.space:
            follows_space, is_open = True, False
        elif label == previous != alphabet.blank:
            words[-1] = words[-1]._replace(last=frame)
        elif label != alphabet.blank:
            letter = alphabet.labels[label] or ""
            is_unspaced = alphabet.space is None and not alphabet.word_openers
            stands_alone = is_unspaced or (not letter.isascii() and bool(_STANDS_ALONE.match(letter)))
            if is_open and not stands_alone and not letter.startswith(" "):
                words[-1] = words[-1]._replace(labels=(*words[-1].labels, label), last=frame)
            else:
                words.append(_Word((label,), frame, frame, follows_space and not stands_alone))
            follows_space, is_open = False, not stands_alone
        previous = label
    return words


def _texts(alphabet: CtcAlphabet, words: list[_Word]) -> list[str]:
    """A word that the model cuts into other pieces is still the same word."""
    return ["".join(alphabet.labels[label] or "" for label in word.labels).strip() for word in words]


def _window(heard: list[_Word], place: int, frames: int) -> Window:
    word, is_first, is_last = heard[place], place == 0, place == len(heard) - 1
    start, stop = 0 if is_first else heard[place - 1].last + 1, frames if is_last else heard[place + 1].first
    spaces = not is_first and word.follows_space, not is_last and heard[place + 1].follows_space
    return Window(start, stop, Spelling(word.labels, *spaces))


def _loose_window(alphabet: CtcAlphabet, texts: list[str], heard: list[_Word], place: int, frames: int) -> Window:
    """It reaches into the words on either side, but not to where the same letters open another."""
    tight = _window(heard, place, frames)
    twins = [own for own, text in zip(heard, texts, strict=True) if text.startswith(texts[place])]
    start = max([0, tight.start - _DRIFT, *(own.last + 1 for own in twins if own.last < tight.start)])
    stop = min([frames, tight.stop + _DRIFT, *(own.first for own in twins if own.first >= tight.stop)])
    ends_at_space = all(own.labels[0] in alphabet.word_openers for own in heard[place + 1 : place + 2])
    return Window(start, stop, Spelling(heard[place].labels, place > 0, ends_at_space))
