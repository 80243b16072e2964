"""Jobs that are stopped, killed or out of disk, and what `--resume` makes of them."""

import itertools
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import filelock
import pytest
import torch

from mishear.core import files
from mishear.lightning_modules.training_module import TrainingModule
from mishear.models.catalog import SHIPPED
from mishear.run_files import folder as run_folder
from mishear.run_files.ledger import Ledger


class Killed(BaseException):
    pass


def position(folder):
    return torch.load(folder / "last.ckpt", weights_only=True)["mishear_position"]


@contextmanager
def after_calls(monkeypatch, owner, name, calls, act):
    original, count = getattr(owner, name), itertools.count(1)

    def patched(*arguments):
        result = original(*arguments)
        if next(count) == calls:
            act()
        return result

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, patched)
        yield


def terminate():
    os.kill(os.getpid(), signal.SIGTERM)


def kill():
    raise Killed


@pytest.mark.parametrize(
    ("options", "stops"),
    [
        ([], [(0, 3), (0, 6), (1, 1), (1, 4), (1, 7)]),
        (
            ["--trainer.accumulate_grad_batches", 2, "--trainer.max_steps", 7, "--optimizer.average", 0.7],
            [(0, 4), (1, 0), (1, 4)],
        ),
        (
            ["--loader.workers", 1, "--trainer.limit_train_batches", 5, "--trainer.precision", "bf16-mixed"],
            [(0, 3), (1, 1), (1, 4)],
        ),
    ],
    ids=["plain", "accumulating", "workers"],
)
def test_sigterm_after_every_third_batch_changes_no_bit(
    mishear, tiny_training, assert_same_training, tmp_path, monkeypatch, options, stops
):
    command = [*tiny_training, *options, "--out"]
    mishear(*command, tmp_path / "whole")
    for stop in stops:
        with after_calls(monkeypatch, TrainingModule, "on_after_backward", 3, terminate):
            printed = mishear(*command, tmp_path / "stopped", "--resume", status=143)
        assert printed.err.splitlines()[-1].startswith("Stopped; --resume")
        assert position(tmp_path / "stopped") == stop
    for _ in "finishing", "finished":
        mishear("train", "--out", tmp_path / "stopped", "--resume")
        assert_same_training(tmp_path / "stopped", tmp_path / "whole")


def test_a_separator_resumes_within_an_epoch(mishear, assert_same_training, tmp_path, monkeypatch):
    command = ["train", "--config", "separator", "--data", "sample", "--limit", 4, "--epochs", 2]
    command += ["--mixing.steps_per_epoch", 2, "--mixing.batch_size", 1, "--mixing.seconds", 0.5, "--out"]
    mishear(*command, tmp_path / "whole")
    with after_calls(monkeypatch, TrainingModule, "on_after_backward", 3, terminate):
        mishear(*command, tmp_path / "stopped", status=143)
    assert position(tmp_path / "stopped") == (1, 1)
    mishear(*command, tmp_path / "stopped", "--resume")
    assert_same_training(tmp_path / "stopped", tmp_path / "whole")


@pytest.mark.parametrize("writes", range(1, 7))
def test_a_kill_during_any_write_changes_no_bit(
    mishear, tiny_training, assert_same_training, tmp_path, monkeypatch, writes
):
    """In turn: the config, the facts, a state within the epoch, the state after it, the model and the metrics."""
    command = [*tiny_training, "--limit", 2, "--epochs", 1, "--save_minutes", 0, "--out"]
    mishear(*command, tmp_path / "whole")
    with after_calls(monkeypatch, files, "_write_through", writes, kill), pytest.raises(Killed):
        mishear(*command, tmp_path / "killed")
    (tmp_path / "killed" / f".left{files.SCRATCH_SUFFIX}").write_text("what a real kill leaves")
    mishear(*command, tmp_path / "killed", "--resume")
    assert_same_training(tmp_path / "killed", tmp_path / "whole")
    assert not list(tmp_path.glob("killed/*partial"))


def test_a_job_saves_by_the_clock_and_survives_kill_9(mishear, tiny_training, assert_same_training, tmp_path):
    command, killed = [*tiny_training, "--out"], tmp_path / "killed"
    with subprocess.Popen(map(str, [sys.executable, "-m", "mishear", *command, killed, "--save_minutes", 0])) as job:
        while not (killed / "last.ckpt").exists():
            assert job.poll() is None
            time.sleep(0.01)
        job.kill()
    assert position(killed) < (2, 0)
    mishear(*command, killed, "--resume")
    mishear(*command, tmp_path / "whole")
    assert_same_training(killed, tmp_path / "whole")


def test_a_full_disk_leaves_the_last_good_state(mishear, tiny_training, assert_same_training, tmp_path, monkeypatch):
    command, full = [*tiny_training, "--limit", 3, "--save_minutes", 0, "--out"], tmp_path / "full"
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, ((full / "last.ckpt").stat().st_size // 2, limits[1]))

    try:
        with after_calls(monkeypatch, TrainingModule, "on_after_backward", 5, fill_disk):
            printed = mishear(*command, full, status=2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert printed.err.splitlines()[-1].startswith(f"mishear: error: cannot write {full / 'last.ckpt'}: File too large")
    assert position(full) == (1, 1)
    assert not list(full.glob("*partial"))
    mishear(*command, full, "--resume")
    mishear(*command, tmp_path / "whole")
    assert_same_training(full, tmp_path / "whole")


def test_a_resume_is_refused_for_other_data_another_command_or_a_running_job(
    mishear, refused, tiny_training, manifest, tmp_path, monkeypatch
):
    out = ["--out", tmp_path / "run", "--resume"]
    mishear(*tiny_training, "--data", manifest, "--epochs", 1, *out)
    assert "holds a run of mishear train" in refused("evaluate", *out)
    monkeypatch.setattr(run_folder, "_LOCK_SECONDS", 0)
    with filelock.FileLock(tmp_path / "run" / ".lock"):
        assert "another job is still working" in refused("train", *out)
    for transcript in manifest.parent.glob("*.txt"):
        transcript.write_text("GO")
    assert "the training data was 2 utterances (#" in refused("train", *out)


@pytest.fixture
def evaluation(an4, tmp_path):
    model = shutil.copyfile(SHIPPED["ds2-sample"], tmp_path / "mine.safetensors")
    options = ["--limit", 5, "--max_seconds", 1.5, "--loader.batch_size", 2]
    options += ["--eps", 0, 0.1, "--attack", "pgd", "--steps", 2, "--checks", 1]
    return ["evaluate", "--recognizer", "ds2-an4", model, "--data", an4, *options, "--out"]


def test_an_evaluation_resumes_after_a_stop_and_a_torn_line(mishear, refused, evaluation, tmp_path, monkeypatch):
    whole, stopped = tmp_path / "whole", tmp_path / "stopped"
    printed = mishear(*evaluation, whole)
    with after_calls(monkeypatch, Ledger, "append", 3, terminate):
        assert "--resume continues" in mishear(*evaluation, stopped, status=143).err
    kept = (stopped / "results.jsonl").read_text()
    assert 0 < len(kept.splitlines()) < 10
    (stopped / "results.jsonl").write_text(kept + (whole / "results.jsonl").read_text()[len(kept) :][:99])

    assert "add --resume" in refused(*evaluation, stopped)
    assert "steps was 2 and is now 3" in refused(*evaluation, stopped, "--resume", "--steps", 3)
    assert mishear("evaluate", "--out", stopped, "--resume").out == printed.out
    for name in "results.jsonl", "controls.jsonl", "summary.csv":
        assert (stopped / name).read_text() == (whole / name).read_text()
    assert json.loads((stopped / "run.json").read_text())["is_finished"]

    monkeypatch.setattr(Ledger, "append", None)  # nothing is left to do
    assert mishear(*evaluation, stopped, "--resume").out == printed.out
    shutil.copyfile(SHIPPED["ds2-an4"], tmp_path / "mine.safetensors")
    assert "mine.safetensors was #" in refused(*evaluation, stopped, "--resume")


def test_rows_that_other_processes_left_are_used_once(mishear, evaluation, tmp_path, read_rows):
    mishear(*evaluation, tmp_path / "run", "--checks", 0)
    rows, lines = read_rows(tmp_path / "run"), (tmp_path / "run" / "results.jsonl").read_text().splitlines(True)
    (tmp_path / "run" / "results.jsonl").write_text("".join(lines[:12]))
    (tmp_path / "run" / "results.jsonl.1").write_text("".join(lines[9:])[:-40])
    mishear("evaluate", "--out", tmp_path / "run", "--resume")
    assert read_rows(tmp_path / "run") == rows
    assert not (tmp_path / "run" / "results.jsonl.1").exists()


def test_a_resumed_evaluation_scores_the_universal_pattern_that_it_saved(
    mishear, an4, manifest, tmp_path, monkeypatch, read_rows
):
    command = ["evaluate", "--recognizer", "ds2-an4", "--data", an4, "--limit", 2, "--fit_data", manifest]
    command += ["--attack", "universal", "--eps", 0.5, "--steps", 2, "--checks", 0, "--out", tmp_path / "run"]
    mishear(*command)
    rows = read_rows(tmp_path / "run")
    (tmp_path / "run" / "results.jsonl").unlink()
    assert "Fitting" not in mishear(*command, "--resume").err
    assert read_rows(tmp_path / "run") == rows


def test_workers_outlast_a_schedulers_sigterm_and_end_with_their_job(tiny_training, manifest, tmp_path):
    command = [sys.executable, "-m", "mishear", *tiny_training, "--data", manifest, "--loader.workers", 1]
    command += ["--epochs", 500, "--out", tmp_path / "run", "--resume"]

    def last_line_after(mishap):
        with subprocess.Popen(map(str, command), stderr=subprocess.PIPE, text=True, start_new_session=True) as job:
            try:
                next(line for line in job.stderr if line.startswith("epoch"))
                mishap(job)
                return job.wait(120), job.stderr.read().splitlines()[-1]
            finally:
                job.kill()

    status, line = last_line_after(lambda job: os.killpg(job.pid, signal.SIGTERM))
    assert (status, line[:17]) == (143, "Stopped; --resume")
    status, line = last_line_after(lambda _: [path.unlink() for path in manifest.parent.glob("*.wav")])
    assert (status, line[:34]) == (2, "mishear: error: no such audio file")
