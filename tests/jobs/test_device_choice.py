import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from mishear.datamodules import LoaderConfig, SpeechDataModule, workers
from mishear.jobs.launching import devices, threads
from mishear.jobs.scoring_run import loader_for
from mishear.tests.pretended_gpu import CPU, GPU, pretend


@pytest.fixture
def transcribe(utterances):
    return ["transcribe", utterances[0].path, "--recognizer", "ds2-an4"]


@pytest.fixture
def unusable_gpu(tmp_path, monkeypatch):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(devices, "_DEVICE_FILES", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)


def test_a_run_names_its_device_and_precision_once(mishear, manifest, tmp_path):
    options = ["--eps", 0, "--trainer.accelerator", "cpu", "--trainer.precision", "16-mixed", "--out", tmp_path / "run"]
    printed = mishear("evaluate", "--recognizer", "ds2-an4", "--data", manifest, *options)
    assert printed.err.startswith("Using the CPU (") and "), in bf16-mixed" in printed.err
    assert printed.err.count("Using") == 1


def test_a_gpu_that_cannot_be_used_is_explained(mishear, refused, transcribe, unusable_gpu, monkeypatch):
    def too_old():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040). Please update it.")

    monkeypatch.setattr(torch.cuda, "init", too_old)
    (line,) = mishear(*transcribe).err.splitlines()
    assert ", in 32-true, and not the GPU: " in line
    assert line.endswith("too old (found version 11040).")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "CUDA_VISIBLE_DEVICES is ''" in refused(*transcribe, "--trainer.accelerator", "cuda")
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    assert "built without CUDA" in mishear(*transcribe).err


@pytest.mark.parametrize(
    ("builds", "usable"),
    [("sm_75 sm_80 sm_90a", [(7, 5), (8, 9), (9, 0)]), ("sm_86 sm_100 compute_100", [(8, 9), (10, 3), (12, 0)])],
)
def test_a_gpu_needs_kernels_of_its_own_generation_or_earlier_ptx(monkeypatch, builds, usable):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    for name, value in ("is_available", True), ("device_count", 1), ("get_arch_list", builds.split()):
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    for capability in (7, 0), (7, 5), (8, 9), (9, 0), (10, 3), (12, 0):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _, capability=capability: capability)
        assert (devices.why_no_gpu() is None) == (capability in usable)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere there are no workers by default")
def test_workers_read_for_a_gpu_where_that_is_safe_and_worth_it(an4, monkeypatch):
    def count(device="cuda", data=an4, gpus=1, shared=2**34, **loader):
        monkeypatch.setattr(workers, "disk_usage", lambda _: SimpleNamespace(free=shared))
        module = SpeechDataModule(data, LoaderConfig(**{"batch_size": 1} | loader), limit=32)
        module.speech("test")
        strategy = SimpleNamespace(root_device=torch.device(device))
        module.trainer = SimpleNamespace(strategy=strategy, num_devices=gpus, global_rank=0, world_size=1)
        return module.test_dataloader().num_workers

    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16))
    monkeypatch.setattr("os.cpu_count", lambda: 16)
    assert (count(), count(gpus=8), count(workers=0), count("cpu", workers=2)) == (4, 1, 0, 2)
    assert count("cpu") == count(batch_size=32) == count(shared=2**26) == 0
    assert count(data=[(torch.rand(800), "a") for _ in range(32)]) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says how busy each core is")
def test_a_job_leaves_a_busy_core_alone_unless_its_threads_are_set(mishear, transcribe, monkeypatch):
    cores, before = os.sched_getaffinity(0), torch.get_num_threads()
    command = [*transcribe, "--trainer.accelerator", "cpu"]
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {min(cores)})
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as other_job:
        try:
            os.sched_setaffinity(other_job.pid, {min(cores)})
            torch.set_num_threads(2)
            assert "(1 thread)" in mishear(*command).err
            monkeypatch.setenv("OMP_NUM_THREADS", "2")
            assert "(2 threads)" in mishear(*command).err
            monkeypatch.delenv("OMP_NUM_THREADS")
            monkeypatch.setattr(threads, "_busy_seconds", lambda: 0.0)
            assert "(2 threads)" in mishear(*command).err
        finally:
            other_job.kill()
            torch.set_num_threads(before)


def test_scoring_fills_a_gpu_unless_the_batch_is_given_and_spares_a_cpu_what_gains_nothing(trained, chain, monkeypatch):
    pretend(monkeypatch)  # with 24 GB
    assert loader_for(trained, LoaderConfig(), GPU).limits() == (64, 240)
    assert loader_for(chain, LoaderConfig(32, 120), GPU).limits() == (32, 120)
    assert loader_for(trained, LoaderConfig(), CPU).limits() == (32, 120)
    assert loader_for(chain, LoaderConfig(), CPU).batch_size == 1
