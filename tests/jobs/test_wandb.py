"""The real W&B client, offline."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile
import yaml
from PIL import Image

AXES = {"train/*": "step", "val/*": "step", "eval/*": "eps"}


def curve(run, name, axis):
    return [(row[axis], row[name]) for row in run.history if name in row]


def test_a_sweeps_command_trains_without_a_key_or_a_prompt(wandb_runs, tiny_training, repository, tmp_path):
    from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

    sweep = yaml.safe_load((repository / "examples" / "wandb_sweep.yaml").read_text())
    chosen = create_sweep_command_args({"args": {"eps": {"value": sweep["parameters"]["eps"]["values"][2]}}})["args"]
    command = [*sweep["command"][:-1], *chosen, *tiny_training[1:], "--limit", 3]
    agent = {"WANDB_PROJECT": "speech", "WANDB_RUN_ID": "abc123", "WANDB_SWEEP_ID": "grid"}
    environment = os.environ | agent | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    options = {"cwd": tmp_path, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    job = subprocess.run(list(map(str, command)), env=environment, **options)
    assert job.returncode == 0, job.stderr
    assert "W&B is offline (no key was found)" in job.stderr
    assert "Warning" not in job.stderr

    folder = tmp_path / "runs" / "sweep" / "abc123"
    (run,) = wandb_runs(folder)
    assert (run.id, run.project, run.config["eps"], run.config["optimizer"]["name"]) == (
        "abc123",
        "speech",
        0.3,
        "muon",
    )
    assert run.axes == AXES
    steps, ramp = zip(*curve(run, "train/eps", "step"), strict=True)
    assert steps == (1, 2, 3, 4, 5, 6)
    assert ramp == pytest.approx([0.075, 0.15, 0.225, 0.3, 0.3, 0.3], abs=1e-4)
    snr = [value for _, value in curve(run, "train/attack_snr_db", "step")]
    assert snr[0] - snr[-1] == pytest.approx(12, abs=1)  # a quarter of the budget
    for name in "clean_loss", "attacked_loss", "audio_per_second", "lr":
        assert len([value for _, value in curve(run, f"train/{name}", "step")[:-1] if value > 0]) == 5
    rows = list(csv.DictReader((folder / "metrics.csv").read_text().splitlines()))
    for name in "wer", "attacked_wer", "loss", "attacked_loss":
        logged = [(int(row["step"]), pytest.approx(float(row[f"val_{name}"]), abs=1e-5)) for row in rows]
        assert curve(run, f"val/{name}", "step") == logged
    assert all(value > 0 for _, value in curve(run, "val/attack_strength", "step"))
    assert curve(run, sweep["metric"]["name"], "step")
    assert {"config.yaml", "model.safetensors"} <= {entry.path for entry in run.artifacts["model-abc123"]}


def test_an_evaluation_keeps_a_point_for_each_budget_and_playable_audio(
    wandb_runs, mishear, manifest, tmp_path, read_summary, read_rows
):
    options = ["--eps", 0, 0.1, 0.3, "--attack", "pgd", "--steps", 2, "--checks", 0, "--wandb", "speech"]
    folder = tmp_path / "run"
    mishear("evaluate", "--recognizer", "ds2-an4", "ds2-sample", "--data", manifest, *options, "--out", folder)
    (run,) = wandb_runs(folder)
    assert run.axes == AXES
    for model in "ds2-an4", "ds2-sample":
        for rate in "wer", "words_lost", "loops", "cer":
            cells = [cell for cell in read_summary(folder) if cell["recognizer"] == model]
            expected = [(float(cell["eps"]), pytest.approx(float(cell[rate]), abs=1e-5)) for cell in cells]
            assert curve(run, f"eval/{model}/{rate}", "eps") == expected
    assert len(json.loads(next(run.files.glob("media/table/wer_by_eps*")).read_text())["data"]) == 6

    (entries,) = (entries for name, entries in run.artifacts.items() if "transcripts" in name)
    stored = {entry.path: entry.local_path for entry in entries}
    table = json.loads(Path(stored["transcripts.table.json"]).read_text())
    shown = dict(zip(table["columns"], table["data"][-1], strict=True))
    (row,) = (r for r in read_rows(folder) if (r["recognizer"], r["eps"], r["id"]) == ("ds2-sample", 0.3, shown["id"]))
    assert (len(table["data"]), shown["heard"]) == (18, row["hypotheses"][0])
    samples, _ = soundfile.read(stored[shown["audio"]["path"]])
    assert (samples == soundfile.read(folder / row["audio"])[0]).all()
    assert Image.open(stored[shown["spectrogram"]["path"]]).size == (1 + len(samples) // 160, 161)


def test_the_panels_appear_while_an_evaluation_runs(wandb_runs, mishear, manifest, tmp_path, monkeypatch):
    monkeypatch.setattr("mishear.reports.wandb_panels._SECONDS_BETWEEN_UPDATES", 0)
    monkeypatch.setattr("mishear.reports.wandb_panels._MOST_OF_THE_TIME", 1e-9)  # so the first is the only one
    options = ["--eps", 0, 0.1, 0.3, "--attack", "fgsm", "--checks", 0, "--limit", 1, "--label", "<plain>"]
    options += ["--wandb", "speech", "--out", tmp_path / "r"]
    mishear(
        "evaluate", "--recognizer", "ds2-an4", "--data", manifest, *options, "--wandb", "p", "--out", tmp_path / "r"
    )
    (run,) = wandb_runs(tmp_path / "r")
    early, final = ((run.files / row["results.path"]).read_text() for row in run.history if "results.path" in row)
    assert "unfinished" in early and "attack, eps 0.1" in early and "attack, eps 0.3" not in early
    assert "unfinished" not in final and "attack, eps 0.3" in final and "&lt;plain&gt;" in final
    assert Image.open(run.files / run.history[0]["figures/error_rates.path"]).format == "PNG"


@pytest.mark.parametrize("broken", ["wandb.Run.log", "wandb.init"])
def test_a_broken_dashboard_never_ends_a_job(wandb_runs, mishear, tiny_training, tmp_path, monkeypatch, broken):
    monkeypatch.setattr(broken, lambda *_, **__: os.write(-1, b""))
    monkeypatch.setattr("mishear.reports.wandb_panels._reported", set())
    printed = mishear(*tiny_training, "--limit", 2, "--wandb", "speech", "--out", tmp_path / "run")
    assert printed.err.count("W&B failed") == 1
    assert "Kept the weights" in printed.err


def test_repeating_a_tracked_runs_config_logs_nothing(wandb_runs, mishear, manifest, tmp_path):
    clean = ["--recognizer", "ds2-an4", "--data", manifest, "--eps", 0]
    mishear("evaluate", *clean, "--wandb", "speech", "--out", tmp_path / "theirs")
    mishear("evaluate", "--config", tmp_path / "theirs" / "config.yaml", "--out", tmp_path / "mine")
    assert [len(wandb_runs(tmp_path / name)) for name in ("theirs", "mine")] == [1, 0]


def test_a_bad_project_name_is_refused_before_the_run_starts(wandb_runs, refused, tiny_training, tmp_path):
    assert "--wandb" in refused(*tiny_training, "--wandb", "team/speech", "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_node_that_cannot_reach_the_server_logs_offline(wandb_runs, mishear, manifest, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", 40 * "a")
    clean = ["--recognizer", "ds2-an4", "--data", manifest, "--eps", 0]
    printed = mishear("evaluate", *clean, "--wandb", "speech", "--out", tmp_path / "run")
    assert "wandb sync" in printed.err and "no key" not in printed.err
    (run,) = wandb_runs(tmp_path / "run")
    assert len(curve(run, "eval/ds2-an4/wer", "eps")) == 1
