import jiwer
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mishear.scoring.distortion import snr_db
from mishear.scoring.error_rates import error_rates
from mishear.scoring.metric import ErrorRates
from mishear.scoring.text_rules import BASIC

sentences = st.lists(st.sampled_from(["A", "B", "C"]), min_size=1, max_size=6).map(" ".join)


def test_rates_come_from_real_alignment_counts():
    rates = error_rates(["a b c"], ["b c d"])
    assert (rates["mer"], rates["wil"], rates["wip"]) == pytest.approx((0.5, 0.556, 0.444), abs=1e-3)


def test_errors_are_summed_before_dividing_and_never_capped():
    metric = ErrorRates()
    metric.update(["yes"], ["no"])
    metric.update(["a b c d e f g h i"], ["a b c d e f g h i"])
    assert metric.compute()["wer"] == pytest.approx(0.1)
    assert error_rates(["a"], ["x y z"])["wer"] == 3.0


def test_case_and_punctuation_are_no_errors():
    assert error_rates(["GOOD DAY"], [" Good day."])["wer"] == 0


@pytest.mark.parametrize(
    ("text", "normal"),
    [
        ("Don\u2019t say 'no'!", "DON'T SAY NO"),
        ("twenty-one,\u00a0two\r\n", "TWENTY ONE TWO"),
        ("cafe\u0301 7", "CAF\u00c9 7"),
    ],
)
def test_normalisation(text, normal):
    assert BASIC(text) == normal.lower()


def test_cer_ignores_spaces():
    assert error_rates(["AB CD"], ["A BCX"])["cer"] == 0.25


def test_empty_texts_count_as_deletions_or_insertions():
    assert error_rates(["A B", ""], ["", "C"])["wer"] == 1.5


@given(st.lists(st.tuples(sentences, sentences), min_size=1, max_size=4))
def test_pooled_rates_equal_jiwer(pairs):
    metric = ErrorRates()
    for said, heard in pairs:
        metric.update([said], [heard])
    expected = jiwer.process_words(*map(list, zip(*pairs, strict=True)))
    for name in ("wer", "mer", "wil", "wip"):
        assert metric.compute()[name] == pytest.approx(getattr(expected, name))


def test_snr():
    clean = torch.linspace(-1, 1, 100)
    assert snr_db(clean, clean * 1.01) == pytest.approx(40, abs=1e-3)
    assert snr_db(clean, clean) is None
