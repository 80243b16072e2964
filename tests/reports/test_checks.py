"""Checks and intervals, on rows whose verdicts are known."""

import numpy as np
import pytest

from mishear.reports.analysis.checks import run_checks
from mishear.reports.analysis.summary import summarize
from mishear.reports.tables.overview import overview_table
from mishear.run_files.rows import Result
from mishear.scoring.intervals import bootstrap


def rows(eps, wrong, model="m", threat="linf", **more):
    """An utterance of ten words for each count in `wrong`."""
    settings = {"attack": "pgd", "steps": 1, "step_size": 1.0, "seed": 0, "objective": "untargeted"} | more
    return [
        Result(
            str(id),
            model,
            threat=threat,
            eps_is_snr=threat == "snr",
            holds_silence=eps >= 1,
            eps=eps,
            references=["A " * 10],
            hypotheses=["B " * n + "A " * (10 - n)],
            **settings,
        )
        for id, n in enumerate(wrong)
    ]


def failed(sweep=((0, 0), (0.1, 5), (1, 10)), noise=1, square=2, longer=5, **more):
    results = [row for eps, wrong in sweep for row in rows(eps, [wrong] * 4, **more)]
    roles = {"noise": noise, "square": square, "longer": longer}
    controls = [row for role, wrong in roles.items() for row in rows(0.1, [wrong] * 2, control=role)]
    return [check.claim for check in run_checks(results, controls) if not check.holds]


@pytest.mark.parametrize(
    ("change", "claim"),
    [
        ({"sweep": [(0, 0), (0.1, 5), (0.3, 3), (1, 10)]}, "Error grows with the budget"),
        ({"noise": 6}, "The attack beats random noise"),
        ({"square": 6}, "The attack beats a gradient-free search"),
        ({"longer": 7}, "Twice the steps change little"),
        ({"sweep": [(0, 0), (0.1, 5), (1, 8)]}, "A budget that holds silence destroys the transcript"),
        ({"gradient_fault": "zero gradient"}, "No gradient was zero, non-finite or masked"),
        ({"naive_hypotheses": [""]}, "The adaptive attack is as strong as the naive one"),
    ],
)
def test_each_check_fails_on_its_own_symptom(change, claim):
    assert failed() == []
    assert failed(**change) == [claim]


def test_a_check_without_evidence_does_not_pass():
    verdicts = [check.holds for check in run_checks(rows(0.1, [5]), [])]
    assert verdicts == [None] * 5 + [True]


def test_a_tie_is_no_win_and_more_steps_can_show_more_errors_than_words():
    assert failed([(0, 0), (0.1, 10), (1, 10)], square=10, longer=14) == [
        "The attack beats a gradient-free search",
        "Twice the steps change little",
    ]


@pytest.mark.parametrize(("wrong", "longer", "lost"), [(10, 14, "10 against 10"), (5, 12, "5 against 10")])
def test_a_failed_check_says_whether_more_words_were_lost(wrong, longer, lost):
    (check,) = (c for c in run_checks(rows(0.1, [wrong]), rows(0.1, [longer], control="longer")) if c.holds is False)
    assert check.evidence.startswith(f"{wrong} errors in 10 words against {longer} for twice the steps")
    assert check.evidence.endswith(f"; in words lost, {lost}")


def test_snr_budgets_run_from_quiet_to_loud():
    results = [row for eps, wrong in ((10, 9), (0, 0), (40, 2)) for row in rows(eps, [wrong] * 2, threat="snr")]
    assert run_checks(results, [])[0].holds
    shown = [(name, wer.split()[0]) for name, _, wer in overview_table(summarize(results)).rows[2:]]
    assert shown == [("clean", "0.0"), ("attack, 40 dB", "20.0"), ("attack, 10 dB", "90.0")]


def test_the_interval_has_the_binomial_width_and_covers_the_truth():
    _, low, high = bootstrap([(1, 1)] * 120 + [(0, 1)] * 280)
    assert (low, high) == pytest.approx((0.3 - 0.045, 0.3 + 0.045), abs=0.005)
    rng = np.random.default_rng(0)
    intervals = [bootstrap((errors, 8) for errors in rng.binomial(8, 0.2, 60)) for _ in range(40)]
    assert 34 <= sum(low <= 0.2 <= high for _, low, high in intervals) < 40
    assert bootstrap([(3, 8)]) == (0.375, None, None)


def test_pairing_shows_a_difference_that_the_separate_intervals_hide():
    wrong = [0, 8, 2, 6, 1, 9, 4, 3]
    first, second = summarize(rows(0.1, wrong) + rows(0.1, [n + 1 for n in wrong], model="other")[::-1])
    assert first.wer_low < second.wer < first.wer_high
    assert (first.wer_difference, second.compared_with) == (None, "m")
    assert (second.wer_difference, second.wer_difference_low, second.wer_difference_high) == pytest.approx((0.1,) * 3)
