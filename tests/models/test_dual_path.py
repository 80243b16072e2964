import json

import pytest
import torch

from mishear.core.audio import read_audio
from mishear.models.catalog import load_separator
from mishear.models.convtasnet.dual_path import DualPathSeparator, DualPathSize
from mishear.models.convtasnet.network import _GlobalNorm
from mishear.run_files.config import read_config
from mishear.scoring.separation import si_sdr

TINY = DualPathSize(channels=16, hidden_channels=16, blocks=1)


@pytest.fixture
def clips(test_data):
    chapters = sorted((test_data / "data" / "LibriSpeech").glob("[dt][er]*-clean*/*/*"))
    return list({chapter.parent.name: min(chapter.glob("*.flac")) for chapter in chapters}.values())


@pytest.fixture
def speech(clips):
    return torch.stack([read_audio(path)[8000:16001] for path in clips[:2]])


def test_without_output_weights_each_stream_is_an_equal_share_of_the_mixture(speech):
    model = DualPathSeparator(DualPathSize(3, 16, 16, 1)).requires_grad_(False)
    for weight in model.outputs.parameters():
        weight.zero_()
    torch.testing.assert_close(model(speech), speech[:, None].expand(-1, 3, -1) / 3, atol=1e-3, rtol=0)


def test_a_clip_is_separated_alike_at_any_level_and_beside_any_other(speech):
    model = DualPathSeparator(TINY).requires_grad_(False)
    for weight in model.passes.parameters():
        weight.mul_(3)  # so that attention across the batch would show
    torch.testing.assert_close(model(speech)[1], -8 * model(speech[1:] / -8)[0], atol=1e-5, rtol=0)


@pytest.mark.parametrize("length", [1, 700])
def test_silence_has_a_finite_gradient(length):
    silence = torch.zeros(length, requires_grad=True)
    streams = DualPathSeparator(TINY).separate(silence)
    assert streams.shape == (2, length)
    assert torch.autograd.grad(streams.sum(), silence)[0].isfinite().all()


def test_the_recipe_trains_without_transcripts_and_goes_on_from_its_file(mishear, refused, clips, speech, tmp_path):
    manifest, first, second = tmp_path / "voices.jsonl", tmp_path / "first", tmp_path / "second"
    for path, name in zip(clips[:4], "abcd", strict=True):
        with manifest.open("a") as file:
            print(json.dumps({"file_name": str(path), "speaker": name, "offset": 0.5, "duration": 0.5}), file=file)
    data = "--data", manifest, "--epochs", 1, "--mixing.seconds", 0.2, "--mixing.batch_size", 2
    size = "--config", "dual-path", "--network.channels", 16, "--network.hidden_channels", 16, "--network.blocks", 1
    assert "no refiner" in refused("train", *size, *data, "--network.refiner_channels", 8, "--out", first)
    file = mishear("train", *size, *data, "--mixing.steps_per_epoch", 3, "--out", first).out.strip()
    start = "--config", "separator", "--separator", file, "--optimizer.lr", 1e-6
    tuned = mishear("train", *start, *data, "--mixing.steps_per_epoch", 1, "--out", second).out.strip()
    assert read_config(second / "config.yaml")["network"] == read_config(first / "config.yaml")["network"]
    assert load_separator(tuned).architecture == TINY
    before, after = (load_separator(path).separate(speech.sum(dim=0)) for path in (file, tuned))
    assert 50 < si_sdr(after, before).min() < 150


def test_the_global_norm_of_a_gpu_equals_the_fused_one():
    norm, hidden = _GlobalNorm(6), 3 * torch.randn(2, 50, 6) + 1
    for weight in norm.parameters():
        torch.nn.init.normal_(weight)
    torch.testing.assert_close(norm.unfused(hidden), norm(hidden))
