"""CTC labels that are pieces of words. Small cases are summed over every path."""

from itertools import groupby, product

import pytest
import torch

from mishear.core.errors import InputError
from mishear.models.ctc_losses import expected_words
from mishear.models.subwords import SubwordAlphabet
from mishear.models.word_odds import find_windows, word_log_odds

PIECES = ["_", " go", " g", "o", " on", "g", "n"]


def alphabet_of(pieces=PIECES):
    """Its tokenizer takes the longest piece each time."""

    def tokenize(text):
        found, rest = [], f" {text}" if text else ""
        while rest:
            found.append(
                max((n for n, piece in enumerate(pieces) if rest.startswith(piece)), key=lambda n: len(pieces[n]))
            )
            rest = rest[len(pieces[found[-1]]) :]
        return found

    return SubwordAlphabet(pieces, "_", tokenize)


def every_path(log_probs):
    for path in product(range(len(PIECES)), repeat=len(log_probs)):
        yield [label for label, _ in groupby(path) if label], log_probs[range(len(path)), path].sum().exp()


def frames_writing(*path):
    return (12 * torch.eye(len(PIECES))[list(path)]).log_softmax(-1)[None]


def test_a_text_is_spelled_out_and_then_cut_into_the_models_pieces():
    alphabet = alphabet_of(["_", " ", " gate", " se", "ven", *"aegnrstv"])
    assert [alphabet.labels[piece] for piece in alphabet.encode("Gate 7, René!")] == [
        " gate",
        " se",
        "ven",
        " ",
        *"rene",
    ]
    assert alphabet.in_language("de").language == "de" and alphabet.accents_lost("René") == {"é"}
    with pytest.raises(InputError, match="cannot spell '7'"):
        alphabet.check_target("gate 7")


def test_words_are_counted_by_the_pieces_that_open_them():
    log_probs = torch.randn(1, 5, 7, generator=torch.Generator().manual_seed(0)).log_softmax(-1)
    mean = sum(chance * sum(label in (1, 2, 4) for label in labels) for labels, chance in every_path(log_probs[0, :4]))
    assert expected_words(alphabet_of(), log_probs, torch.tensor([4])).item() == pytest.approx(mean.item(), rel=1e-5)


def test_a_word_has_a_margin_in_whichever_pieces_the_model_writes_it():
    alphabet = alphabet_of()
    assert alphabet.encode("go on") == [1, 4]
    windows = find_windows(alphabet, [0, 2, 3, 0, 4], "go on")
    assert [(own.start, own.stop, own.spelling.labels) for own in windows.values()] == [(0, 4, (2, 3)), (3, 5, (4,))]
    blurred = (frames_writing(0, 2, 3, 0, 4) / 6).log_softmax(-1)
    chance = sum(chance for labels, chance in every_path(blurred[0, :4]) if labels == [2, 3])
    assert word_log_odds(alphabet, blurred, [(0, windows[0])]).item() == pytest.approx(chance.logit().item(), abs=1e-4)
