import os
import signal
import sys

import pytest
import torch

from mishear.cli.main import COMMANDS
from mishear.core.numerals import spell_numerals
from mishear.defenses.noise import Noise
from mishear.gpu_check import random_models, work
from mishear.models import load
from mishear.models.deepspeech2 import convolution
from mishear.tests.pretended_gpu import pretend

TINY = ["gpu-check", "--size", "tiny", "--trainer.precision", "32-true"]

pytestmark = pytest.mark.filterwarnings("ignore:'pin_memory'", "ignore:You defined a `validation_step`")


@pytest.fixture
def check(mishear, tmp_path, monkeypatch):
    """Runs the check on the pretended GPU, and returns the summary."""

    def run(*options, status=0):
        with pretend(monkeypatch):
            mishear(*TINY, "--trainer.accelerator", "cuda", "--out", tmp_path / "check", *options, status=status)
        return (tmp_path / "check" / "summary.txt").read_text()

    return run


def outcomes(summary):
    return dict(line.split()[:2] for line in summary.splitlines() if "/" in line.partition(" ")[0])


def test_every_command_training_and_attack_keeps_its_tensors_on_the_device(check, monkeypatch):
    monkeypatch.setattr("mishear.cli.demo._CHAIN_STEPS", 1)
    monkeypatch.setattr("mishear.cli.demo._BUDGETS", ["0"])
    found = outcomes(summary := check())
    assert summary.startswith("cuda:0") and set(found.values()) == {"ok"}, summary
    assert {name.split("/")[1] for name in found if name.startswith("commands")} == COMMANDS.keys() - {"gpu-check"}


def test_a_model_that_loads_beside_the_pretended_gpu_has_its_computed_buffers(tmp_path, monkeypatch):
    model, *parts = random_models.parakeet_ctc(tmp_path, ["five six"], is_tiny=True)
    for part in model, *parts:
        part.save_pretrained(tmp_path)
    with pretend(monkeypatch):
        loaded = load(tmp_path).model
    torch.testing.assert_close(dict(loaded.named_buffers()), dict(model.named_buffers()), atol=0, rtol=0)


def test_the_random_whisper_can_write_nothing_that_needs_babel(tmp_path):
    model, tokenizer, _ = random_models.whisper(tmp_path, ["five six"], is_tiny=False)
    allowed = set(range(len(tokenizer))) - set(model.generation_config.suppress_tokens)
    assert len(allowed) > 50_000
    assert spell_numerals(text := tokenizer.decode(sorted(allowed)), "en") is text


@pytest.mark.parametrize("build", [random_models.parakeet_ctc, random_models.parakeet_tdt])
def test_a_random_parakeets_gradient_fits_float16_at_the_first_loss_scale(build, tmp_path, speech):
    torch.manual_seed(0)
    for part in build(tmp_path, texts := [own[0] for own in speech.texts], is_tiny=False):
        part.save_pretrained(tmp_path)
    model = load(tmp_path).train().requires_grad_()
    model.loss(speech.waveforms, texts).mean().backward()
    largest = max(weight.grad.abs().max() for weight in model.parameters() if weight.grad is not None)
    assert 0 < 2**8 * largest < torch.finfo(torch.float16).max


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        (lambda _, clip: clip + torch.zeros(len(clip)), "on the GPU and on the CPU"),
        (lambda _, clip: clip.cpu(), "on the GPU and on the CPU"),
        (lambda _, clip: clip + torch.ones(2)[clip.new_zeros(1).long()], "__getitem__ has tensors on the GPU and"),
        (lambda _, clip: clip * clip.detach().numpy().max(), "cannot become a NumPy array"),
        (
            lambda _, clip: torch.randn(len(clip), generator=torch.Generator(), device=clip.device),
            "generator of the CPU",
        ),
    ],
)
def test_a_planted_fault_is_named_with_its_traceback_and_the_check_goes_on(check, monkeypatch, fault, named):
    monkeypatch.setattr(Noise, "apply", fault)
    summary = check("--only", "channels/noise", "commands/separate", status=1)
    assert outcomes(summary) == {"channels/noise/32-true": "FAILED", "commands/separate": "ok"}
    assert named in summary and "Traceback" in summary


def test_a_gradient_that_differs_from_the_cpus_fails(check, monkeypatch):
    plain = convolution.plain_convolution  # which only a GPU uses

    def with_a_wrong_gradient(inputs, *rest):
        return plain(inputs.detach() + (inputs - inputs.detach()).flip(-1), *rest)

    monkeypatch.setattr(convolution, "plain_convolution", with_a_wrong_gradient)
    summary = check("--only", "gradients/ds2-sample", status=1)
    assert "FAILED" in summary and "loss off by 0.00%" in summary


def test_a_check_that_lacks_its_package_is_skipped_by_name(check, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyroomacoustics", None)
    monkeypatch.setattr("mishear.defenses.room._ROOMS", 2**40)  # so that no earlier test has made the room
    assert "pyroomacoustics is not installed" in (summary := check("--only", "channels/room"))
    assert summary.endswith("Skipped: channels/room/32-true\n")


def test_a_stop_and_a_crash_leave_a_summary_from_which_it_resumes(check, tmp_path, monkeypatch):
    only = ["--only", "commands/transcribe", "commands/separate", "commands/demo"]
    with monkeypatch.context() as patch:
        patch.setattr(work, "separate_command", lambda _: os.kill(os.getpid(), signal.SIGTERM))
        stopped = check(*only, status=143)
    assert outcomes(stopped) == {"commands/transcribe": "ok", "commands/separate": "stopped"}
    assert "1 passed, 0 failed, 0 skipped and 2 not run" in stopped
    (tmp_path / "check" / "summary.txt").write_text(f"{stopped}commands/demo   ")  # as a crash leaves it
    resumed = check(*only, "--resume", status=1)
    assert list(outcomes(resumed).values()) == ["ok", "ok", "FAILED"]
    assert resumed.count("commands/transcribe") == 1
    assert check(*only, "--resume", "--size", "full", status=2) == resumed


def test_bfloat16_gives_the_gradients_of_float32(mishear, tmp_path):
    options = "--trainer.accelerator", "cpu", "--trainer.precision", "bf16-mixed", "--only", "gradients"
    found = outcomes(mishear(*TINY[:3], *options, "--out", tmp_path / "check").out)
    assert len(found) >= 7 and set(found.values()) == {"ok"}


def test_mistakes_get_one_line_and_no_folder(refused, tmp_path, monkeypatch):
    monkeypatch.setattr("mishear.gpu_check.run.why_no_gpu", lambda: "this machine has none")
    command = [*TINY, "--out", tmp_path / "check"]
    assert "no GPU to check: this machine has none" in refused(*command)
    assert "no check has 'sped'" in refused(*command, "--trainer.accelerator", "cpu", "--only", "sped")
    assert not (tmp_path / "check").exists()
