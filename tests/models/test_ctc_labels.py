"""A CTC model's labels, and the measures that are computed from them. Small cases are summed over every path."""

from itertools import groupby, product

import pytest
import torch

from mishear.core.errors import InputError
from mishear.models.alphabet import ENGLISH_LABELS, CtcAlphabet, best_paths
from mishear.models.ctc_losses import expected_words, text_losses
from mishear.models.word_odds import find_windows, log_odds_against, word_log_odds

TURKISH = "_ abcçdefgğh\u0131ijklmnoöprsştuüvyzß"


def random_frames(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).log_softmax(-1)


def every_text(log_probs, labels):
    """Each path's text and probability."""
    for path in product(range(len(labels)), repeat=len(log_probs)):
        text = "".join(labels[label] for label, _ in groupby(path)).replace("_", "")
        yield text, log_probs[range(len(path)), path].sum().exp()


def frames_writing(path, labels, sureness=12.0):
    return (sureness * torch.eye(len(labels))[[labels.index(label) for label in path]]).log_softmax(-1)


@pytest.mark.parametrize("text", ["", "A", "AA", "A B"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_loss_allows_a_space_at_either_end_and_counts_each_path_once(text, dtype):
    logits = random_frames(1, 2, 6, 4).to(dtype).requires_grad_()
    log_probs = logits.log_softmax(-1)
    loss = text_losses(CtcAlphabet("A_ B"), log_probs, torch.tensor([5, 6]), [text, "B"])[0]
    forms = {text, f"{text} "} | ({f" {text}", f" {text} "} if text else set())
    exact = -sum(chance for written, chance in every_text(log_probs[0, :5], "A_ B") if written in forms).log()
    torch.testing.assert_close(loss, exact, atol=1e-4, rtol=0)
    ours, theirs = (torch.autograd.grad(value, logits, retain_graph=True)[0] for value in (loss, exact))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_a_text_needs_a_frame_per_label_and_per_repeat():
    flat = torch.zeros(2, 6, 29).log_softmax(-1)
    losses = text_losses(CtcAlphabet(ENGLISH_LABELS), flat, torch.tensor([5, 6]), ["HELLO"] * 2)
    assert losses.tolist() == [torch.inf, pytest.approx(-6 * float(flat[0, 0, 0]))]


def test_a_model_that_writes_case_and_punctuation_is_not_charged_for_them():
    labels = "_ ,.-HhIiOo"
    log_probs, alphabet = frames_writing("Hi, ho-ho. ", labels)[None], CtcAlphabet(labels)
    right, wrong = (text_losses(alphabet, log_probs, torch.tensor([11]), [text]) for text in ("HI HO HO", "HI HO HI"))
    assert right < 0.01 and wrong > 10


@pytest.mark.parametrize(
    ("labels", "text", "spelled"),
    [
        (TURKISH, "bir iki große", "bir iki große"),
        ("_ \u0131ist", "IT IS", "it is"),
        ("_\u0e19\u0e49\u0e33\u0e32", "\u0e19\u0e49\u0e33", "\u0e19\u0e49\u0e33"),
        ("_ \u095b\u0930", "\u091c\u093c\u0930", "\u095b\u0930"),
        ("_ moz\u02bc", "O'zom", "o\u02bczom"),
        ("_ \u00aaab", "ab", "ab"),
        ("_ GROEß", "große", "GROßE"),
        ("_ egors", "Große", "grosse"),
        ("_ ΛΟΓΣ", "λογος", "ΛΟΓΟΣ"),
        ("_a\u00e4 ", "A\u0308 a", "\u00e4 a"),
        (ENGLISH_LABELS, "Open it, Ren\u00e9! [noise]", "OPEN IT RENE"),
        (ENGLISH_LABELS, "Gate 7 costs $12", "GATE SEVEN COSTS TWELVE DOLLARS"),
        ("_ aegt7", "Gate 7", "gate 7"),
        ("_你好", "你 好。", "你好"),
    ],
)
def test_a_text_is_spelled_in_the_vocabularys_own_letters(labels, text, spelled):
    assert CtcAlphabet(labels).spell(text) == spelled


@pytest.mark.parametrize(
    ("labels", "text", "spelled"),
    [(TURKISH, "İyi KIRMIZI", "iyi k\u0131rm\u0131z\u0131"), ("_ BIİKR", "bir k\u0131r", "BİR KIR")],
)
def test_turkish_keeps_its_dotted_and_dotless_i_apart(labels, text, spelled):
    assert CtcAlphabet(labels, language="tr").spell(text) == spelled


@pytest.mark.parametrize(
    "written",
    ["col\u00b7leg", "\u0645\u06cc\u200c\u0631\u0648", "你好\uff0c世界", "a\u2018b c", "3.5 m", "\u0e17\u0e33"],
)
def test_a_model_is_sure_of_whatever_it_writes(written):
    labels = "_" + "".join(sorted({" ", *written}))
    log_probs = frames_writing("_".join(written), labels)[None]
    assert text_losses(CtcAlphabet(labels), log_probs, torch.tensor([log_probs.shape[1]]), [written]) < 0.01


def test_numerals_are_read_in_the_models_language_and_refused_in_a_target():
    assert CtcAlphabet(ENGLISH_LABELS, language="de").spell("Tor 7") == "TOR SIEBEN"
    with pytest.raises(InputError, match="'7'"):
        CtcAlphabet(ENGLISH_LABELS).check_target("gate 7")


def test_expected_words_is_the_mean_over_every_path():
    log_probs = random_frames(0, 1, 6, 3)
    mean = sum(chance * len(text.split()) for text, chance in every_text(log_probs[0, :5], "A_ "))
    assert expected_words(CtcAlphabet("A_ "), log_probs, torch.tensor([5])).item() == pytest.approx(
        mean.item(), rel=1e-5
    )


def test_a_words_log_odds_are_those_of_its_own_frames_in_a_ragged_batch():
    labels, alphabet = "_ AB", CtcAlphabet("_ AB")
    clear = torch.stack([frames_writing(path, labels) for path in ("A_ B _AB ", "_BB A____")])
    paths, texts = best_paths(clear, torch.tensor([9, 6])), ["A B AB", "A B A"]
    words = [(row, own) for row in range(2) for own in find_windows(alphabet, paths[row], texts[row]).values()]
    blurred = (clear / 6 + random_frames(2, 2, 9, 4)).log_softmax(-1)
    log_odds = word_log_odds(alphabet, blurred, words)
    expected = [  # the second utterance never wrote its first word
        (0, 0, 3, {"A ", " A "}),
        (0, 1, 6, {" B "}),
        (0, 4, 9, {" AB", " AB "}),
        (1, 0, 4, {"B ", " B "}),
        (1, 3, 6, {" A", " A "}),
    ]
    chances = torch.stack(
        [
            sum(chance for text, chance in every_text(blurred[row, start:stop], labels) if text in forms)
            for row, start, stop, forms in expected
        ]
    )
    torch.testing.assert_close(log_odds, chances.logit(), atol=1e-4, rtol=0)


def test_a_words_log_odds_against_rivals_count_them_and_no_word():
    labels, alphabet = "_ AB", CtcAlphabet("_ AB")
    window = find_windows(alphabet, list(map(labels.index, "B A_ B")), "B A B")[1]
    log_probs = random_frames(3, 1, 6, 4).log_softmax(-1)
    rivals = [alphabet.encode(text) for text in ("B", "AB", "ABABA")]  # the last does not fit
    every = list(every_text(log_probs[0, 1:5], labels))
    own, others = (sum(p for text, p in every if text in forms) for forms in ({" A "}, {" B ", " AB ", " "}))
    found = log_odds_against(alphabet, log_probs, [(0, window)], [rivals])
    assert found.item() == pytest.approx((own / others).log().item(), abs=1e-4)


def test_a_broken_word_has_odds_in_its_old_frames_and_a_certain_one_keeps_a_gradient():
    labels, alphabet = "_ AB", CtcAlphabet("_ AB")
    windows = find_windows(alphabet, list(map(labels.index, "A B A")), "A B A")
    log_probs = frames_writing("A A A", labels, sureness=25.0)[None].requires_grad_()
    log_odds = word_log_odds(alphabet, log_probs, [(0, window) for window in windows.values()])
    assert log_odds[0] > 20 and log_odds[1] < -20
    assert torch.autograd.grad(log_odds[0], log_probs)[0][0, :2].abs().max() > 0.1


def test_each_character_of_a_script_without_spaces_has_a_margin():
    labels = "_ 你好"
    windows = find_windows(CtcAlphabet(labels), list(map(labels.index, "你_好好_你")), "你好你")
    assert [window[:2] for window in windows.values()] == [(0, 2), (1, 5), (4, 6)]
