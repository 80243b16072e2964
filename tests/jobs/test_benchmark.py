"""`benchmark`, and the leaderboard that `report` makes of its results."""

import json
import math
import re
import shutil
from dataclasses import replace

import jiwer
import numpy as np
import pytest
import soundfile
import torch
from rapidfuzz.distance import LCSseq

import mishear as library
from mishear.cli.main import main
from mishear.jobs.benchmarking.suites import STANDARD, SUITES
from mishear.models.catalog import SHIPPED
from mishear.reports.leaderboard.board import Leaderboard
from mishear.reports.leaderboard.columns import BROKEN_WHEN_CLEAN, NEVER_BROKEN, BreakingPoint
from mishear.run_files.rows import FORMAT_VERSION, Result, read_results
from mishear.run_files.scorecard import read_scorecard, write_scorecard
from mishear.scoring.english import normalize_english
from mishear.scoring.intervals import median_estimate

MAIN = "Breaking point (dB), and words lost (%)"


def hasty(suite, **steps):
    """The suite with one step for each attack, unless `steps` has more for its part, and no controls."""
    parts = {name: {**own, "steps": steps.get(name, 1), "checks": 0} for name, own in suite.parts.items()}
    return replace(suite, parts=parts)


@pytest.fixture(autouse=True)
def short_suites(monkeypatch):
    for name, suite in SUITES.items():
        monkeypatch.setitem(SUITES, name, hasty(suite, breaking=14))


@pytest.fixture(scope="module")
def command(an4):
    return ["benchmark", "--data", an4, "--split", "validation", "--max_seconds", 1.3, "--limit", 2]


@pytest.fixture(scope="module")
def finished(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("benchmark") / "both"
    options = ["--recognizer", "ds2-an4", "ds2-an4-robust", "--label", "plain", "<b>hard", "--save_audio"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(SUITES, "standard", hasty(STANDARD, breaking=14))
        patch.setattr("mishear.reports.figures.drawing.draw_figures", lambda *_: {})
        assert main(list(map(str, [*command, *options, "--out", folder]))) == 0
    return folder


def test_the_figures_are_those_of_the_saved_audio(finished):
    board = Leaderboard.of([read_scorecard(finished / "benchmark.json")])
    assert [own.label for own in board.standings] == ["<b>hard", "plain"]
    for standing in board.standings:
        model, quietest, lost = library.load(standing.entry.model), {}, {}
        for part in STANDARD.parts:
            for row in (r for r in read_results(finished / part) if r.recognizer == standing.entry.model):
                clean, audio = (soundfile.read(finished / part / file)[0] for file in (row.clean_audio, row.audio))
                heard = model.transcribe(library.Waveforms.from_clips([torch.tensor(audio).float()]))[0]
                said, heard = (normalize_english(text).split() for text in (row.references[0], heard))
                lost.setdefault((part, row.eps), []).append((len(said) - LCSseq.similarity(said, heard), len(said)))
                if 2 * lost[part, row.eps][-1][0] >= len(said):
                    with np.errstate(divide="ignore"):
                        snr = 10 * np.log10(np.sum(clean**2) / np.sum((audio - clean) ** 2))
                    quietest[row.id] = max(snr, quietest.get(row.id, -math.inf))
        assert len(quietest) == 2 and standing.score.value == pytest.approx(max(quietest.values()), abs=0.1)
        for title, condition in ("Clean", ("snr", 0)), ("SNR 45 dB", ("snr", 45)), ("eps 0.1", ("relative", 0.1)):
            assert standing.figures[MAIN][title].value == np.divide(*np.sum(lost[condition], axis=0))
    page = (finished / "report.html").read_text()
    assert "&lt;b&gt;hard" in page and "<b>hard" not in page and 'href="./snr/report.html"' in page
    assert (finished / "figures" / "breaking.pdf").exists() and "breaking" in (finished / "tables.tex").read_text()


def test_a_stopped_benchmark_resumes_to_the_same_result(mishear, refused, finished, tmp_path):
    shutil.copytree(finished, folder := tmp_path / "stopped")
    (folder / "benchmark.json").unlink()
    rows = folder / "relative" / "results.jsonl"
    rows.write_text("".join(rows.read_text().splitlines(keepends=True)[:-2]))
    assert "is not finished" in refused("report", folder)
    assert "suite was standard and is now srb" in refused("benchmark", "--resume", "--out", folder, "--suite", "srb")

    printed = mishear("benchmark", "--resume", "--out", folder)
    assert (folder / "benchmark.json").read_text() == (finished / "benchmark.json").read_text()
    assert re.search(r"Expect about \d+ minutes?: 0 minutes for ds2-an4 and \d+ minute", printed.err)
    assert re.search(r"Suite standard, version 1; 2 utterances \(#\w{8}\) of an4", " ".join(printed.out.split()))
    assert printed.out.count("\nModel ") == 1 and max(map(len, printed.out.splitlines())) <= 100


def test_report_ranks_separate_results_only_of_one_suite_and_data(mishear, refused, finished, tmp_path):
    card = read_scorecard(finished / "benchmark.json")
    plain, hard = (tmp_path / "plain.json", tmp_path / "hard.json")
    for path, entry in zip((plain, hard), card.entries, strict=True):
        write_scorecard(path, replace(card, entries=[entry]))
    assert mishear("report", plain, hard, "--out", tmp_path / "joined").out == mishear("report", finished).out

    for change, cause in [
        ({"suite_version": 2}, "suites differ: standard (version 1) and standard (version 2)"),
        ({"fingerprint": "2 utterances (#0)"}, "data differ"),
        ({"format_version": 2}, "has format version 2"),
    ]:
        write_scorecard(hard, replace(card, **change))
        assert cause in refused("report", plain, hard, "--out", tmp_path / "no")
    hard.write_text(json.dumps({"format_version": 1, "suite": "standard"}))
    assert "is not a benchmark's result" in refused("report", hard, "--out", tmp_path / "no")
    assert "is not a benchmark" in refused("report", finished, finished / "snr", "--out", tmp_path / "no")
    assert "is not a benchmark's result" in refused("report", finished / "run.json", "--out", tmp_path / "no")
    for count in "-1", "9" * 400:
        hard.write_text(re.sub(r"\[\[[\d.]+, \d+\]", f"[[1, {count}]", plain.read_text()))
        assert "is not a benchmark's result" in refused("report", hard, "--out", tmp_path / "no")
    assert not (tmp_path / "no").exists()

    write_scorecard(hard, replace(card, entries=[replace(card.entries[0], label="a\x1b[2J", defenses=["mp3:32"])]))
    assert "mp3:32 + a [2J" in Leaderboard.of([read_scorecard(hard)]).table
    assert {own.label for own in Leaderboard.of([card, card], "ab", labels="wxyz").standings} == set("wxyz")


def test_a_result_names_no_folder_and_counts_only_what_every_part_scored(manifest, utterances, tmp_path):
    (model := tmp_path / "secret-client" / "ours" / "model.safetensors").parent.mkdir(parents=True)
    shutil.copyfile(SHIPPED["ds2-an4"], model)
    suite = replace(hasty(STANDARD), tables={"": STANDARD.tables[MAIN][:2]})
    options = {"suite": suite, "max_seconds": 2.5, "skip_bad": True, "out": (out := tmp_path / "run"), "resume": True}
    before = library.benchmark(model, manifest, **options).scorecard
    shutil.rmtree(out / "relative")
    (manifest.parent / f"{utterances[2].id}.wav").write_bytes(b"gone")
    after = library.benchmark(model, manifest, **options).scorecard
    assert [(card.fingerprint[0], len(card.entries[0].shares[1])) for card in (before, after)] == [("2", 2), ("1", 1)]
    assert after.entries[0].model == "ours"
    assert not any("secret-client" in (out / name).read_text() for name in ("benchmark.json", "report.html"))


@pytest.mark.parametrize(("suite", "cause"), [("muting", "give --fit_data"), ("olivier-raj", "needs 29 frames")])
def test_what_a_later_part_would_refuse_is_refused_at_once(refused, utterances, tmp_path, suite, cause):
    soundfile.write(tmp_path / "a.wav", soundfile.read(utterances[0].path)[0][:6000], 16000)
    (data := tmp_path / "data.tsv").write_text("path\ttext\na.wav\tgo\n")
    out = tmp_path / "run"
    assert cause in refused("benchmark", "--recognizer", "ds2-an4", "--data", data, "--suite", suite, "--out", out)
    assert not out.exists()


def test_srb_gives_the_mean_rise_in_wer(manifest, tmp_path):
    board = library.benchmark("ds2-an4", manifest, suite="srb", limit=1, out=tmp_path / "run")
    (rises, *_), (clean, *attacked) = board.standings[0].figures.values(), read_results(tmp_path / "run" / "pgd")

    def mean_rise(readings):
        wers = [jiwer.wer(clean.references[0].lower(), texts[0].lower()) for texts in [clean.hypotheses, *readings]]
        return np.mean(wers[1:]) - wers[0]

    assert [(row.eps, row.step_size) for row in attacked] == [(40, 0.4), (30, 0.4), (20, 0.4), (10, 0.4)]
    assert rises["PGD"].value == pytest.approx(mean_rise(row.hypotheses for row in attacked))
    noisy = mean_rise(clean.survival[f"noise:{snr}"] for snr in (10, 5, 1, -10))
    assert rises["White noise"].value == pytest.approx(noisy) and noisy > 0.2


@pytest.mark.parametrize(("suite", "title"), [("olivier-raj", "cw"), ("muting", "Muted")])
def test_a_suite_with_a_target_counts_its_hits_and_writes_no_file(an4, tmp_path, monkeypatch, suite, title):
    monkeypatch.chdir(tmp_path)
    board = library.benchmark(library.load("ds2-an4"), an4, suite=suite, limit=1)
    *_, last = board.standings[0].figures.values()
    assert tuple(last[title]) == (0, 0, 0.975)  # one step reaches no target, and one miss says little
    assert not any(tmp_path.iterdir())


def test_a_clip_whose_attack_failed_does_not_pass_for_robust():
    row = Result("a", "model", "breaking", "unbounded", math.inf, 1, None, 0, "untargeted", ["a b"], ["a b"])
    rows = [
        row,
        replace(row, id="b", failure="zero gradient"),
        replace(row, id="c", hypotheses=["a"]),
        replace(row, id="d", hypotheses=["a"], peak_change=0.1, snr_db=30.0),
        replace(row, id="d", hypotheses=[""], peak_change=0.1, snr_db=40.0),
    ]
    assert BreakingPoint("").shares({"part": rows}) == [NEVER_BROKEN, BROKEN_WHEN_CLEAN, (40.0, 1)]


def test_the_medians_interval_has_the_ranks_of_the_sign_test():
    assert tuple(median_estimate(range(1, 31))) == (16, 10, 21)
    assert tuple(median_estimate([-math.inf, 2, 3, 4, 5, math.inf])) == (4, -math.inf, math.inf)
    assert tuple(median_estimate(range(5))) == (2, None, None)


def test_the_suites_were_reviewed_for_the_latest_change_of_method():
    """The rows' version rises when an attack changes. Raise the version of each suite that has it, and then this."""
    assert FORMAT_VERSION == 6
