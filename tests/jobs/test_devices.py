"""Real processes, over gloo on loopback."""

import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import sysconfig
from functools import partial
from pathlib import Path

import pytest
import torch

from mishear.lightning_modules.training_module import TrainingModule

TORCHRUN = Path(sysconfig.get_path("scripts"), "torchrun")
# Runs several commands in one pair of processes, since each process takes seconds to start.
DRIVER = """
import json, os, sys
from mishear.core.startup import lasting_imports
with lasting_imports():
    import torch
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
    from mishear.cli.main import main
    from mishear.jobs.benchmarking.suites import STANDARD
    from mishear.reports.figures import drawing
    from mishear.lightning_modules.adversarial_training import AdversarialTraining as Module

start, step, exchanges = Module.on_train_start, Module.training_step, []

def setup(self, stage):
    self.dropped_layer = torch.nn.Parameter(torch.zeros(1))  # never used, as under LayerDrop

def counting(group, bucket):
    exchanges.append(bucket.buffer().numel())
    return allreduce_hook(group, bucket)

def on_train_start(self):
    start(self)
    exchanges.clear()
    self.trainer.strategy.model.register_comm_hook(None, counting)

def training_step(self, batch, index):
    is_bad = (self.global_rank, self.global_step) == (1, 1)
    return step(self, batch._replace(audio=batch.audio * torch.nan) if is_bad else batch, index)

def on_train_end(self):
    weights = sum(weight.numel() for weight in self.parameters() if weight.requires_grad)
    found = {"state": self.state_dict(), "exchanged": sum(exchanges) / weights}
    torch.save(found, f"{type(self).__name__}-{self.global_rank}.pt")

for hook in setup, on_train_start, training_step, on_train_end:
    setattr(Module, hook.__name__, hook)
drawing.draw_figures = lambda *_: {}
for part in STANDARD.parts.values():
    part.update(steps=1, checks=0)
ports = os.environ["PORTS"].split()
for number, command in enumerate(json.loads(sys.argv[1])):
    os.environ["MASTER_PORT"] = ports[number]
    assert main(command) == 0
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def run_together(commands, environments, cwd=None):
    """Returns what each printed."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": cwd}
    pairs = zip(commands, environments, strict=True)
    jobs = [subprocess.Popen(list(map(str, command)), env=os.environ | own, **options) for command, own in pairs]
    try:
        printed = [job.communicate(timeout=300) for job in jobs]
    finally:
        for job in jobs:
            job.terminate()
    assert [job.returncode for job in jobs] == [0] * len(jobs), printed
    return printed


def test_two_devices_stop_together_and_resume_on_two_torchrun_nodes(
    mishear, refused, tiny_training, assert_same_training, wandb_runs, tmp_path, monkeypatch
):
    command = [*tiny_training, "--trainer.devices", 2, "--out"]
    mishear(*command, tmp_path / "whole")
    stopped, after_backward = tmp_path / "stopped", TrainingModule.on_after_backward

    def stop_at_step_3(self):
        after_backward(self)
        if self.global_step == 2:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(TrainingModule, "on_after_backward", stop_at_step_3)
    mishear(*command, stopped, "--wandb", "speech", status=143)
    assert torch.load(stopped / "last.ckpt", weights_only=True)["mishear_position"] == (0, 3)
    assert "the number of devices was 2 and is now 1" in refused(*command, stopped, "--resume", "--trainer.devices", 1)

    nodes = [TORCHRUN, "--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", free_port(), "--node-rank"]
    resume = ["-m", "mishear", "train", "--out", stopped, "--resume"]
    first, second = run_together([[*nodes, node, *resume] for node in (0, 1)], [{}, {}], tmp_path)
    assert (first[0], second) == (f"{stopped / 'model.safetensors'}\n", ("", ""))
    assert_same_training(stopped, tmp_path / "whole")
    runs = wandb_runs(stopped)
    assert [run.id for run in runs] == 2 * [json.loads((stopped / "run.json").read_text())["run_id"]]
    assert [row["step"] for run in runs for row in run.history if "train/loss" in row] == list(range(1, 9))


def test_a_further_process_ends_silently_with_the_first():
    job = "import time, mishear.core.progress as p; p.Meter('work', 1, 'steps'); print(flush=True); time.sleep(60)"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-m", "mishear.core.worker"], **pipes) as worker:
        worker.stdin.write(pickle.dumps(partial(exec, job)))
        worker.stdin.flush()
        assert worker.stdout.readline()
        assert worker.communicate(timeout=30) == (b"", b"")


@pytest.fixture(scope="module")
def slurm_commands(an4):
    attack = ["--attack", "pgd", "--steps", 1, "--loader.batch_size", 1]
    chain = ["--separator", "convtasnet-small", "--recognizer", "ds2-sample", "--data", "sample", "--max_seconds", 2]
    network = ["--network.conv_channels", 2, "--network.rnn_layers", 2, "--network.hidden_size", 8]
    taught = ["--limit", 3, "--epochs", 1, "--steps", 1, "--adversary.validation_steps", 1, "--windows.seconds", 3]
    taught += ["--windows.batch_size", 1, "--windows.steps_per_epoch", 2]
    commands = {
        "scores": [
            "evaluate",
            "--recognizer",
            "ds2-an4",
            "--data",
            an4,
            "--limit",
            5,
            "--eps",
            0,
            0.1,
            *attack,
            "--checks",
            2,
            "--max_seconds",
            2,
        ],
        "chain": ["evaluate", *chain, "--limit", 2, "--steps", 2, "--checks", 0],
        "lone": ["evaluate", "--recognizer", "ds2-an4", "--data", an4, "--limit", 1, "--eps", 0],
        "ranked": ["benchmark", "--recognizer", "ds2-an4", "--data", an4, "--limit", 2, "--max_seconds", 1.5],
        "taught": ["train", "--config", "unlabelled", "--recognizer", "ds2-sample", "--data", "sample", *taught],
        "nan": [
            "train",
            "--data",
            an4,
            "--limit",
            8,
            "--epochs",
            1,
            *network,
            *attack,
            "--adversary.validation_steps",
            1,
        ],
    }
    return {name: [*map(str, command), "--trainer.accelerator", "cpu"] for name, command in commands.items()}


def test_slurm_tasks_score_each_utterance_once_and_skip_a_bad_step_together(
    mishear, slurm_commands, tmp_path, read_rows, read_summary
):
    commands = [[*command, "--out", name] for name, command in slurm_commands.items()]
    job = {"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "2", "SLURM_NODEID": "0", "SLURM_NODELIST": "127.0.0.1"}
    job["PORTS"] = " ".join(free_port() for _ in commands)
    tasks = [job | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank} for rank in "01"]
    first, second = run_together([[sys.executable, "-c", DRIVER, json.dumps(commands)]] * 2, tasks, tmp_path)
    assert second == ("", "")
    assert "Warning" not in first[1]

    def scores(folder):
        keys = "id", "eps", "hypotheses", "snr_db", "losses"
        return sorted(json.dumps([row[key] for key in keys]) for row in read_rows(folder))

    for name, rows in ("scores", 10), ("chain", 4), ("lone", 1):
        mishear(*slurm_commands[name], "--out", alone := tmp_path / f"{name}-alone")
        assert len(scores(tmp_path / name)) == rows
        assert scores(tmp_path / name) == scores(alone)
        assert [cell["wer"] for cell in read_summary(tmp_path / name)] == [cell["wer"] for cell in read_summary(alone)]
    assert (tmp_path / "scores" / "checks.txt").read_text() == (tmp_path / "scores-alone" / "checks.txt").read_text()

    (entry,) = json.loads((tmp_path / "ranked" / "benchmark.json").read_text())["entries"]
    assert {len(shares) for shares in entry["shares"]} == {2} and len(read_rows(tmp_path / "ranked" / "snr")) == 6

    assert "1 steps skipped" in first[1]
    for module, steps in ("AdversarialTraining", 4), ("UnlabelledTraining", 2):
        zero, one = (torch.load(tmp_path / f"{module}-{rank}.pt", weights_only=True) for rank in "01")
        torch.testing.assert_close(zero["state"], one["state"], atol=0, rtol=0)
        assert all(values.isfinite().all() for values in zero["state"].values())
        assert zero["exchanged"] == one["exchanged"] == steps  # every gradient once a step, and none for an attack


def test_several_devices_are_refused_where_they_cannot_work(refused, tiny_training, utterances, tmp_path, monkeypatch):
    out = ["--out", tmp_path / "run"]
    one_file = ["attack", utterances[0].path, "--recognizer", "ds2-an4", "--trainer.accelerator", "cpu"]
    assert "set trainer.devices to 1" in refused(*one_file, "--trainer.devices", 2, *out)
    monkeypatch.setenv("SLURM_NTASKS", "2")
    monkeypatch.setenv("SLURM_PROCID", "0")
    assert "--ntasks-per-node" in refused(*tiny_training, *out)


@pytest.mark.parametrize(("is_late", "status"), [(False, 0), (False, 2), (False, 143), (True, 0), (True, 143)])
def test_the_slurm_script_requeues_only_what_its_time_limit_stopped(repository, tmp_path, is_late, status):
    ending = f"trap 'exit {status}' USR1; kill -USR1 $PPID; while :; do :; done" if is_late else f"exit {status}"
    for name, rest in ("srun", ending), ("scontrol", ""):
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@"\n/bin/sleep 0.2\n{rest}\n')
        (tmp_path / name).chmod(0o755)
    command = [repository / "examples" / "slurm.sh", "train", "--out", "run"]
    options = {"capture_output": True, "text": True, "timeout": 60}
    job = subprocess.run(command, env={"PATH": str(tmp_path), "SLURM_JOB_ID": "7"}, **options)
    started, *others = job.stdout.splitlines()
    assert started.endswith("mishear train --out run --resume")
    assert (others, job.returncode) == ((["scontrol requeue 7"], 0) if is_late and status else ([], status))


@pytest.mark.parametrize(
    "shell", [{"SLURM_STEP_ID": "4294967290"}, {"SLURM_JOB_NAME": "bash"}, {"ENVIRONMENT": "BATCH"}], ids=str
)
def test_a_shell_inside_a_slurm_job_waits_for_no_other_task(mishear, manifest, tmp_path, monkeypatch, read_rows, shell):
    for name, value in (shell | {"SLURM_NTASKS": "2", "SLURM_PROCID": "0"}).items():
        monkeypatch.setenv(name, value)
    mishear("evaluate", "--recognizer", "ds2-an4", "--data", manifest, "--eps", 0, "--out", tmp_path / "run")
    assert len(read_rows(tmp_path / "run")) == 3


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_two_gpus_train_and_a_failure_of_the_first_ends_both(tiny_training, tmp_path):
    command = [sys.executable, "-m", "mishear", *tiny_training, "--trainer.accelerator", "cuda", "--trainer.devices", 2]
    run_together([[*command, "--out", tmp_path / "run"]], [{}])
    (tmp_path / "run" / "metrics.csv").unlink()
    (tmp_path / "run" / "metrics.csv").mkdir()
    with pytest.raises(AssertionError, match="cannot write"):
        run_together([[*command, "--out", tmp_path / "run", "--resume"]], [{}])
