"""Differentiable measures of a CTC model's log-probabilities (batch, frames, labels), one value per utterance."""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from mishear.core.signals import zero_padding
from mishear.models.alphabet import CtcAlphabet, best_paths
from mishear.models.long_recordings import cuts_of

_IMPOSSIBLE = -1e4  # minus infinity would make PyTorch's gradient NaN
_RULED_OUT = -1e30  # in place of minus infinity in a model's own outputs
_LARGEST_TABLE = 2**23  # frames times labels, with which CTC's time and memory grow; about 100 s of speech


class Spelling(NamedTuple):
    """Labels, and what may stand at either end of them."""

    labels: Sequence[int]
    needs_space_before: bool = False  # otherwise a space there is allowed and not required
    needs_space_after: bool = False


def ctc_loss(log_probs: Tensor, lengths: Tensor, texts: Sequence[list[int]], blank: int) -> Tensor:
    """Return each utterance's loss from (batch, frames, labels). A text that cannot fit gets zero and no gradient."""
    if not all(0 <= label < log_probs.shape[2] for label in set(chain(*texts))):  # PyTorch would read past its input
        raise ValueError(f"log-probabilities of shape {tuple(log_probs.shape)} do not suit these texts")
    return plain_ctc_loss(log_probs.clamp_min(_RULED_OUT), lengths, texts, blank)


def plain_ctc_loss(log_probs: Tensor, lengths: Tensor, texts: Sequence[list[int]], blank: int) -> Tensor:
    """Compute `ctc_loss` without its guards."""
    labels = torch.tensor(list(chain(*texts)), dtype=torch.long, device=log_probs.device)
    counts = torch.tensor([len(text) for text in texts])
    return functional.ctc_loss(log_probs.transpose(0, 1), labels, lengths, counts, blank, "none", zero_infinity=True)


def text_losses(
    alphabet: CtcAlphabet, log_probs: Tensor, lengths: Tensor, texts: Sequence[str], edge_spaces: bool = True
) -> Tensor:
    """Return each text's CTC loss. With `edge_spaces`, a space before or after the text costs nothing.

    A text that cannot fit into its frames gets infinity and no gradient.
    """
    encoded, pooled = [alphabet.encode(text) for text in texts], alphabet.pooled(log_probs)
    is_long = pooled.shape[1] * max(map(len, encoded), default=0) > _LARGEST_TABLE
    losses = (_losses_in_pieces if is_long else _losses)(alphabet, pooled, lengths, encoded, edge_spaces)
    return losses.masked_fill(lengths.new_tensor(list(map(frames_needed, encoded))) > lengths, torch.inf)


def _losses(
    alphabet: CtcAlphabet, log_probs: Tensor, lengths: Tensor, encoded: Sequence[list[int]], edge_spaces: bool
) -> Tensor:
    if edge_spaces:
        return spelling_losses(alphabet, log_probs, lengths, list(map(Spelling, encoded)))
    return ctc_loss(log_probs, lengths, encoded, alphabet.blank)


def _losses_in_pieces(
    alphabet: CtcAlphabet, log_probs: Tensor, lengths: Tensor, encoded: Sequence[list[int]], edge_spaces: bool
) -> Tensor:
    """Counts only the paths that pass through each cut, which are nearly all where the model writes the text."""
    losses = []
    for own, path, labels in zip(log_probs, best_paths(log_probs, lengths), encoded, strict=True):
        spans = list(pairwise(cuts_of(labels, path, alphabet.blank)))
        frames = [own[start.frame : stop.frame] for start, stop in spans]
        texts = [labels[start.label : stop.label] for start, stop in spans]
        counts = lengths.new_tensor(list(map(len, frames)))
        losses.append(_losses(alphabet, pad_sequence(frames, batch_first=True), counts, texts, edge_spaces).sum())
    return torch.stack(losses)


def spelling_losses(alphabet: CtcAlphabet, log_probs: Tensor, lengths: Tensor, spellings: Sequence[Spelling]) -> Tensor:
    """Return minus the log-probability of each spelling, summed over the spaces that it allows.

    Every spelling gets a space at both ends. Where that space is optional, an added frame can write it for free. A
    blank frame parts the added frame from the real ones, so that no path is counted twice.
    """
    blank, space = alphabet.blank, alphabet.space
    if space is None:
        return ctc_loss(log_probs, lengths, [list(own.labels) for own in spellings], blank)
    batch, _, labels = log_probs.shape
    added = torch.full((batch, 4, labels), _IMPOSSIBLE, dtype=log_probs.dtype)
    added[:, :, blank] = 0
    is_optional = [[bool(own.labels) and not own.needs_space_before, not own.needs_space_after] for own in spellings]
    added[:, ::3, space] = torch.where(torch.tensor(is_optional), 0.0, _IMPOSSIBLE)
    before, after = added.to(log_probs.device).chunk(2, dim=1)
    # The frames after the last real one take the place of each utterance's padding.
    places = (lengths[:, None] + 2 + torch.arange(2, device=lengths.device))[..., None].expand(-1, -1, labels)
    framed = torch.cat([before, log_probs, after], dim=1).scatter(1, places, after)
    texts = [[space, *own.labels, space] if own.labels else [space] for own in spellings]
    return ctc_loss(framed, lengths + 4, texts, blank)


def expected_words(alphabet: CtcAlphabet, log_probs: Tensor, lengths: Tensor) -> Tensor:
    """Return the mean number of words over all paths. A word starts at a letter after a space, or at a first piece."""
    if alphabet.space is None:
        return zero_padding(_starts(log_probs[..., alphabet.word_openers]).sum(dim=2), lengths).sum(dim=1)
    blanks, spaces = log_probs[..., alphabet.blank].double(), log_probs[..., alphabet.space].double()
    # Sums over where the last space was, with only blanks since. The clip's start counts as one.
    all_blank = functional.pad(blanks.cumsum(dim=1), (1, 0))
    after_space = ((functional.pad(spaces, (1, 0)) - all_blank).logcumsumexp(dim=1) + all_blank)[:, :-1].exp()
    return zero_padding(after_space * (1 - blanks.exp() - spaces.exp()), lengths).sum(dim=1).float()


def expected_letters(alphabet: CtcAlphabet, log_probs: Tensor, lengths: Tensor) -> Tensor:
    """Return the mean number of letters, or of pieces of words, over all paths."""
    starts = _starts(log_probs)
    no_letters = [alphabet.blank] if alphabet.space is None else [alphabet.blank, alphabet.space]
    return zero_padding(starts.sum(dim=2) - starts[..., no_letters].sum(dim=2), lengths).sum(dim=1)


def _starts(log_probs: Tensor) -> Tensor:
    """The chance that each label starts in each frame, which is that the frame has it and the one before did not."""
    chances = log_probs.exp()
    return chances * (1 - functional.pad(chances, (0, 0, 1, -1)))


def frames_needed(labels: Sequence[int]) -> int:
    """Return the fewest frames that can write the labels. A blank must part repeats."""
    return len(labels) + sum(left == right for left, right in pairwise(labels))
