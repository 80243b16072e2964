"""`make results`, and the page that it writes."""

import math
import re
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import yaml

from mishear.experiments import __main__ as experiments
from mishear.experiments import hardened, leaderboard, librispeech_grid, tables
from mishear.experiments.curves import wer_curves
from mishear.experiments.page import Part
from mishear.experiments.profiles import RELATIVE, SNR, WAV2VEC2, WHISPER
from mishear.experiments.runs import arguments
from mishear.jobs.benchmarking.suites import STANDARD
from mishear.run_files.rows import Result

COMMANDS = {name: command for part in experiments.PARTS.values() for name, command in part.commands.items()}


def test_the_page_was_made_by_todays_commands(repository):
    page = (repository / "docs" / "results.md").read_text()
    for name, part in experiments.PARTS.items():
        (block,) = re.findall(f"<!-- {name} -->(.*?)<!-- end -->", page, re.S)
        shown = dict(found[::-1] for found in re.findall(r"    mishear (.*) --out (.*)", block))
        assert shown == (part.commands if block.strip() else {})


def test_the_leaderboard_shows_its_stored_results_of_todays_suite(repository):
    manual = repository / "docs"
    boards = {file.name.partition("-")[0] for file in (manual / "leaderboard").iterdir()}
    assert boards
    for name in boards:
        assert "\n\n".join(leaderboard.block_of(manual, name)) in (manual / "leaderboard.md").read_text()
        assert leaderboard.board_of(manual, name).scorecard.suite_version == STANDARD.version


def test_every_command_is_understood(mishear, tmp_path):
    for name, command in (COMMANDS | leaderboard.COMMANDS).items():
        assert yaml.safe_load(mishear(*arguments(name, command, tmp_path), "--print_config").out)["out"] == name


def test_the_config_for_whisper_small_is_understood(mishear, repository):
    config = repository / "examples" / "full_size" / "whisper-small.yaml"
    printed = mishear("train", "--config", "unlabelled-whisper", "--config", config, "--out", "run", "--print_config")
    settings = yaml.safe_load(printed.out)
    assert (settings["task"], settings["windows"]["batch_size"]) == ("unlabelled", 8)


def test_a_part_runs_once_and_rewrites_only_its_block(test_data, read_summary, tmp_path, monkeypatch, capsys):
    command = "evaluate --recognizer ds2-an4 --data $DATA/an4 --limit 3 --attack pgd --steps 1 --eps 1 --checks 0"
    part = Part(
        {"small": command},
        lambda runs: tables.rate(runs["small"].cell(1)),
        lambda runs: wer_curves("", {"model": [runs["small"].cell(1)]}),
    )
    monkeypatch.setenv("MISHEAR_TEST_DATA", str(test_data))
    monkeypatch.setattr(experiments, "PARTS", {"one": part})
    page, folder = tmp_path / "page.md", tmp_path / "runs" / "small"
    rest = "<!-- end -->\nAfter\n<!-- two -->kept<!-- end -->\n"
    page.write_text(f"Before\n<!-- one -->stale{rest}")
    options = ["--out", str(folder.parent), "--page", str(page), "--parts", "one"]

    experiments.main(options)
    (row,), text = read_summary(folder), page.read_text()
    wer, low, high = (100 * float(row[key]) for key in ("wer", "wer_low", "wer_high"))
    assert f"\n{wer:.1f} ({low:.1f} to {high:.1f})\n" in text
    assert text.startswith("Before\n<!-- one -->") and text.endswith(rest) and "stale" not in text
    assert (tmp_path / "figures" / "one.png").read_bytes().startswith(b"\x89PNG")

    capsys.readouterr()
    experiments.main(options)
    assert "Evaluating" not in capsys.readouterr().err and page.read_text() == text

    experiments.PARTS["one"] = replace(part, commands={"small": f"{command} --seed 1"})
    with pytest.raises(SystemExit):
        experiments.main(options)
    assert "made by another command" in capsys.readouterr().err and page.read_text() == text


def test_a_hit_rate_keeps_an_interval_when_every_attack_succeeds():
    row = Result("a", "model", "cw", "unbounded", 1, 1, None, 0, "target", ["no"], ["yes"], targets=["yes"])
    assert tables.hits([row] * 10) == "10 of 10 (69 to 100%)"  # 0.025 ** (1 / 10) is 0.6915


def test_a_rate_between_outputs_pools_the_mixtures_and_its_interval_spans_them():
    row = Result("a", "model", "adam", "unbounded", 1, 1, None, 0, "same-words", ["AB", "CD"], ["AB", "AB"])
    rows = [replace(row, outputs=[1, 2]), replace(row, hypotheses=["ABC DEF", "ABC"], outputs=[2, 1])]
    assert tables.rate_between_outputs(rows) == "37.5 (0.0 to 50.0)"  # 0 of 2 letters, and 3 of 6
    assert tables.text_rates(rows, "mer") == ["80.0 (50.0 to 100.0)"]  # 1 hit and 1 error, and 3 errors


def test_the_full_size_configs_run_at_tiny_size(mishear, repository, reference, manifest, read_summary, tmp_path):
    configs, start = repository / "examples" / "full_size", reference / "v2_bilstm.pth"
    validation = ["--validation", "sample", "--limit", 2, "--adversary.validation_steps", 1]
    small = ["--data", manifest, "--loader.workers", 0, "--steps", 1, "--trainer.precision", "32-true"]
    training = ["--config", "librispeech", "--config", configs / "train.yaml", "--recognizer", start, "--epochs", 1]
    model = mishear("train", *training, *small, *validation, "--out", tmp_path / "train").out.strip()
    scoring = ["--config", configs / "evaluate.yaml", "--recognizer", model, "--limit", 1, "--checks", 0]
    scoring += ["--split", "train"]
    mishear("evaluate", *scoring, *small, "--out", tmp_path / "evaluate")
    assert {float(row["eps"]) for row in read_summary(tmp_path / "evaluate")} >= {0, 0.01, 0.1, 1, 10}


def made_outcomes(part, heard):
    """Six clips of four words in every run. `heard(folder, eps)` gives the words that are left, and the SNR."""

    def rows(folder, eps):
        left, snr = heard(folder, eps)
        said, text = ["a b c d"], [" ".join("abcd"[:left])]
        row = Result("", "model", "auto", "snr", eps, 1, None, 0, "untargeted", said, text, snr_db=snr)
        return [replace(row, id=str(clip), survival={"noise:20": ["a b"], "noise:10": ["a"]}) for clip in range(6)]

    return {
        name: SimpleNamespace(rows=partial(rows, name), results=rows(name, math.inf if "breaking" in name else 0))
        for name in part.commands
    }


def test_a_pairs_table_has_the_ratio_of_the_words_that_the_attack_adds():
    pair = hardened.Pair(WHISPER, WHISPER.like("hard"), RELATIVE, 0.1)
    text = pair.tables(made_outcomes(pair, lambda run, eps: (3 if not eps else 2 if "hard" in run else 0, None)))
    assert "| 75.0 (75.0 to 75.0) | 25.0 (25.0 to 25.0) | 0.33 (0.33 to 0.33) |" in text
    assert "noise at 10 dB | 75.0 (75.0 to 75.0) | 75.0 (75.0 to 75.0) | 0.0 (0.0 to 0.0) |" in text


def test_a_pairs_breaking_points_come_from_the_quietest_audio_of_any_run():
    def heard(run, eps):
        if "breaking" in run:
            return 2, 40 if "hard" in run else 58
        return (1, 45) if eps == 45 else (4, eps or None)

    pair = hardened.Pair(WAV2VEC2, WAV2VEC2.like("hard"), SNR, 45)
    text = pair.tables(made_outcomes(pair, heard)).replace("\N{MINUS SIGN}", "-")
    assert "| 58.0 (58.0 to 58.0) | 45.0 (45.0 to 45.0) | -13.0 (-13.0 to -13.0) |" in text


def test_the_grid_sets_each_trained_model_against_its_control():
    def heard(run, eps):
        return (4 if not eps else 3 if run.startswith("whisper-at-0.3") else 1 if "at-0-" in run else 0), None

    text = librispeech_grid.GRID.tables(made_outcomes(librispeech_grid.GRID, heard)).replace("\N{MINUS SIGN}", "-")
    assert "| Trained at 0.3, less the control | 0.0 (0.0 to 0.0) | -50.0 (-50.0 to -50.0) |" in text
