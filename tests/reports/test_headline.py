"""Which figure leads a report, and on which utterances."""

from dataclasses import replace

import pytest
from scipy.stats import binomtest

from mishear.reports.analysis.comparison import Comparison
from mishear.reports.analysis.finding import findings
from mishear.reports.analysis.run import open_run, open_runs
from mishear.reports.figures.curves import error_rate_figure
from mishear.run_files.facts import LeftOut, RunFacts, write_facts
from mishear.tests.made_runs import WORDS, findings_of, lines_of, make_run, page_of, rows


def opened(folder):
    return Comparison.of([open_run(folder)])


def test_one_loop_cannot_own_the_headline(mishear, read_summary, tmp_path, no_figures):
    attacked = rows(0.1, [2] * 10)
    attacked[0] = replace(attacked[0], hypotheses=[" ".join(WORDS[:8] + ["AGAIN"] * 400)])
    printed = mishear("report", make_run(tmp_path, rows(0, [0] * 10), attacked), "--details").out
    cell = read_summary(tmp_path)[1]
    assert [float(cell[key]) for key in ("wer", "words_lost", "words_lost_high", "loops")] == [4.18, 0.2, 0.2, 1]
    ends = [float(cell[key]) / 10 for key in ("loops_low", "loops_high")]
    assert ends == pytest.approx(binomtest(1, 10).proportion_ci(), rel=1e-4)
    assert findings_of(tmp_path)[0].endswith(
        "the share of words lost by m goes from 0.0% clean to 20.0% "
        "(95% interval 20.0 to 20.0; WER 418.0%, 1 looping transcript)."
    )
    assert "attack, eps 0.1 20.0 (20.0-20.0) 418.0 (20.0-1214.0)" in lines_of(printed)
    for text in printed, page_of(tmp_path), *((tmp_path / name).read_text() for name in ("tables.md", "tables.tex")):
        assert "Transcripts that loop" in text and "418.0" in text
    lost, wer = error_rate_figure(opened(tmp_path).cells).axes
    assert [(axes.get_ylabel(), axes.lines[0].get_ydata()[1]) for axes in (lost, wer)] == [
        ("Words lost (%)", pytest.approx(20)),
        ("WER (%; log above 100)", pytest.approx(418)),
    ]
    heights = (wer.transData - wer.transAxes).transform([(0, 100), (0, 1214)])[:, 1]
    assert heights[0] == pytest.approx(0.5) and heights[1] < 1


def test_models_are_compared_in_the_measure_that_leads(tmp_path):
    wordy = rows(0.1, [0] * 4, "n", hypotheses=[" ".join([*WORDS[1:], *"ABCDEFGHIJKLMNOP"])])
    (finding,) = findings(opened(make_run(tmp_path, rows(0.1, [5] * 4), wordy)))
    assert "That of n is 10.0% (10.0 to 10.0; WER 170.0%), ending 40.0 points lower" in finding


def test_runs_on_other_utterances_are_not_compared(tmp_path):
    runs = open_runs([make_run(tmp_path / "a", rows(0.1, [1, 2])), make_run(tmp_path / "b", rows(0.1, [1, 2, 3]))])
    assert "so the two are not compared" in findings(Comparison.of(runs))[0]


@pytest.mark.parametrize(
    ("said", "heard", "rate"),
    [
        ("今天天气很好我们去公园", "今天天气很好我们去公司。", "9.1%"),
        ("コーヒーを飲みます", "コーヒーを読みます", "11.1%"),
        ("สวัสดีครับ", "สวัสดี ครบ", "10.0%"),
    ],
)
def test_a_language_without_spaces_leads_with_characters(tmp_path, said, heard, rate):
    comparison = opened(make_run(tmp_path, rows(0, [0], references=[said], hypotheses=[heard])))
    assert f"the character error rate of m is {rate}" in findings(comparison)[0]
    assert comparison.cells[0].language_switches == 0


def test_a_transcript_in_another_script_has_switched_language(tmp_path):
    heard = ["Привет, как дела", "one two thrée", "one two 三"]
    attacked = [replace(row, hypotheses=[text]) for row, text in zip(rows(0.1, [0] * 3), heard, strict=True)]
    assert "1 transcript in another language" in findings(opened(make_run(tmp_path, attacked)))[0]


@pytest.mark.parametrize("left_out", [[], [LeftOut("u2", "missing")]])
def test_conditions_are_compared_on_the_same_utterances(tmp_path, left_out):
    make_run(tmp_path, rows(0, [1, 1, 10]), rows(0.1, [3, 3]))
    write_facts(tmp_path, RunFacts("evaluate", "id", left_out=left_out, is_finished=bool(left_out)))
    comparison = opened(tmp_path)
    assert [(cell.utterances, cell.wer) for cell in comparison.cells] == [(2, 0.1), (2, 0.3)]
    assert ("unfinished" in findings(comparison)[0]) is (not left_out)
