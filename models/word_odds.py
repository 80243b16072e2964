"""How firmly a CTC model still writes each word of a reference."""

from collections.abc import Sequence
from typing import NamedTuple

import regex
import torch
from rapidfuzz.distance import LCSseq
from torch import Tensor

from mishear.models.alphabet import CtcAlphabet, best_paths
from mishear.models.ctc_losses import Spelling, spelling_losses
from mishear.scoring.text_rules import UNSPACED_SCRIPTS

_STANDS_ALONE = regex.compile(f"[{UNSPACED_SCRIPTS}]")
_SUREST = -1e-14  # the highest log-probability that float64 still tells from certainty


class Window(NamedTuple):
    """The frames from just after the word before to just before the next one, and what they must say."""

    start: int
    stop: int
    spelling: Spelling


Windows = dict[int, Window]  # by the word's place in its reference


class _Word(NamedTuple):
    labels: tuple[int, ...]
    first: int  # frames
    last: int
    follows_space: bool


def update_windows(
    alphabet: CtcAlphabet, log_probs: Tensor, lengths: Tensor, texts: Sequence[str], windows: Sequence[Windows]
) -> None:
    """Give each reference word that the model writes the frames in which it does.

    A word that it no longer writes keeps its last window, and one that it never wrote has none.
    """
    for path, text, own in zip(best_paths(log_probs, lengths), texts, windows, strict=True):
        spaced_out = [label for letter in alphabet.encode(text) for label in (letter, alphabet.blank)]
        said, heard = _words(alphabet, spaced_out), _words(alphabet, path)
        for block in LCSseq.opcodes(*(_texts(alphabet, words) for words in (said, heard))):
            if block.tag == "equal":
                for offset in range(block.src_end - block.src_start):
                    own[block.src_start + offset] = _window(heard, block.dest_start + offset, len(path))


def word_log_odds(alphabet: CtcAlphabet, log_probs: Tensor, windows: Sequence[Windows]) -> tuple[Tensor, Tensor]:
    """Return, for all words of the batch, the log-odds that each is written in its window, and its utterance's row."""
    listed = [(row, window) for row, own in enumerate(windows) for window in own.values()]
    table = torch.tensor([(row, window.start, window.stop) for row, window in listed], dtype=torch.long).view(-1, 3)
    rows, starts, stops = table.to(log_probs.device).T
    if not listed:
        return log_probs.flatten()[:0], rows
    widest = max(window.stop - window.start for _, window in listed)
    frames = (starts[:, None] + torch.arange(widest, device=log_probs.device)).clamp_max(log_probs.shape[1] - 1)
    # Float32 would round the probability of a clear word to 1, and leave it no gradient.
    excerpts = log_probs[rows[:, None], frames].double().log_softmax(dim=-1)
    written = -spelling_losses(alphabet, excerpts, stops - starts, [window.spelling for _, window in listed])
    written = written.clamp_max(_SUREST)
    return (written - (-written.expm1()).log()).float(), rows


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
