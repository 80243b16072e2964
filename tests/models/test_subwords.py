"""CTC labels that are pieces of words. Small cases are summed over every path."""

import re
from itertools import groupby, product
from types import SimpleNamespace

import pytest
import torch

from mishear.attacks.ctc_objectives import WordMargins, _Pass
from mishear.core.errors import InputError
from mishear.models.ctc_losses import expected_words
from mishear.models.piece_lattice import PlacedWord, word_chances
from mishear.models.subwords import SubwordAlphabet
from mishear.models.word_odds import _loose_window, _texts, _words, find_windows, word_log_odds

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
    for path in product(range(log_probs.shape[1]), repeat=len(log_probs)):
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


def test_a_word_has_a_margin_in_whichever_pieces_and_frames_the_model_writes_it():
    alphabet = alphabet_of()
    assert alphabet.encode("go on") == [1, 4]
    windows = find_windows(alphabet, [0, 2, 3, 0, 4], "go on")
    assert [(own.start, own.stop, own.spelling.labels) for own in windows.values()] == [(0, 5, (2, 3)), (0, 5, (4,))]
    later, joined = frames_writing(0, 0, 0, 1, 4), frames_writing(0, 2, 3, 6, 4)
    stands, is_lost = word_log_odds(alphabet, torch.cat([later, joined]), [(0, windows[0]), (1, windows[0])])
    assert stands > 8 and is_lost < -8


def test_a_words_frames_hold_no_other_copy_of_it():
    windows = find_windows(alphabet_of(), [1, 4, 1, 0, 1], "go on go go")
    assert [(own.start, own.stop) for own in windows.values()] == [(0, 2), (0, 5), (1, 4), (3, 5)]
    assert find_windows(alphabet_of(), [1, 0, 1, 0, 0, 6], "go gon")[0].stop == 2


def test_a_words_chance_and_gradient_count_every_cut_and_place_and_nothing_else():
    pieces, lengths = ["_", " ", " go", "o", "g", "oo"], [4, 4, 4, 3, 3]
    alphabet, seed = alphabet_of(pieces), torch.Generator().manual_seed(0)
    logits = torch.randn(5, 4, 6, generator=seed, dtype=torch.double, requires_grad=True)
    patterns = {
        PlacedWord((2, 3), is_first=True): r"(^| )goo( |$)",
        PlacedWord((2,)): r" go( |$)",
        PlacedWord((2,), is_first=True): r"(^| )go( |$)",
        PlacedWord((1, 3)): r" o( |$)",
        PlacedWord((4,), ends_at_space=False): None,  # as a sign of a script without spaces
    }

    def count(pattern, labels):
        text = "".join(pieces[label] for label in labels)
        copies = len(re.findall(pattern.replace("( |$)", "(?= |$)"), text)) if pattern else labels.count(4)
        assert copies <= 2
        return min(copies, 1)

    found = word_chances(alphabet, logits.softmax(-1), torch.tensor(lengths), list(patterns))
    expected = torch.stack(
        [
            sum(chance * count(pattern, labels) for labels, chance in every_path(own[:length]))
            for own, length, pattern in zip(logits.log_softmax(-1), lengths, patterns.values(), strict=True)
        ]
    )
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(own.sum(), logits) for own in (found, expected)))


def test_a_standing_word_keeps_its_gradient_beside_a_faint_copy_and_in_unusual_pieces():
    for pieces, path, text in (
        (PIECES, [1, 0, 4, 0, 0], "go on"),
        (["_", " it", "\u2019", "s", "i", "t"], [1, 2, 3], "it's"),
    ):
        alphabet, logits = alphabet_of(pieces), 24 * torch.eye(len(pieces))[path][None]
        logits[0, 2, 1] = 12
        heard = _words(alphabet, path)
        window = _loose_window(alphabet, _texts(alphabet, heard), heard, 0, len(path))
        odds = word_log_odds(alphabet, logits.requires_grad_(), [(0, window)])
        assert 10 < odds < 25 and torch.autograd.grad(odds, logits)[0].abs().max() > 0.1, text


def margins_gain(*frames):
    """The gain of `auto` on the text "go", from each frame's logits by label. A thousand more pieces lie at -20."""
    alphabet = alphabet_of([*PIECES, *(f"x{number}" for number in range(1000))])
    logits = torch.full((1, len(frames), len(alphabet.labels)), -20.0)
    for frame, own in zip(logits[0], frames, strict=True):
        frame[list(own)] = torch.tensor(list(own.values()))
    model, lengths = SimpleNamespace(alphabet=alphabet, decoder=None), torch.tensor([len(frames)])
    now = _Pass(model, logits.log_softmax(-1), lengths, logits.argmax(-1).tolist())
    return WordMargins()._values(now, ["go"], [("clip", 0)]).item()


def test_an_attack_gains_little_by_what_leaves_the_word_standing():
    whole = margins_gain({1: 0.0, 4: -6.0}, {0: 0.0})
    assert margins_gain({2: 0.0, 4: -6.0}, {3: 0.0}) == pytest.approx(whole, abs=0.05)  # in two pieces
    thinly_spread = margins_gain({1: 0.0}, {0: 0.0} | dict.fromkeys(range(7, 1007), -6.0))
    nearly_lost = margins_gain({1: 0.0}, {0: 0.0, 7: -0.1})
    assert whole < thinly_spread < nearly_lost - 2
