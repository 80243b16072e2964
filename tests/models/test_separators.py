import shutil
import sys

import numpy as np
import pytest
import soundfile
import torch
from torch.nn import functional

from mishear.core.audio import read_audio, resample
from mishear.core.errors import InputError
from mishear.core.signals import Waveforms
from mishear.models.catalog import SHIPPED, load_separator
from mishear.models.convtasnet import network
from mishear.models.convtasnet.layers import DilatedFilter
from mishear.models.inert_pickle import load_inert
from mishear.models.model_file import save_model
from mishear.models.pipeline import Pipeline
from mishear.scoring.separation import si_sdr

SMALL = {"n_src": 2, "n_filters": 16, "sample_rate": 16000}
SMALL_TCN = SMALL | {"bn_chan": 8, "hid_chan": 12, "skip_chan": 6, "n_blocks": 3, "n_repeats": 2}


@pytest.fixture
def mixture(asteroid_file):
    return torch.from_numpy(np.load(asteroid_file.with_suffix(".npz"))["mixture"])


@pytest.fixture
def restamped(asteroid_file):
    """Writes the reference model again, with another stored rate."""

    def write(path, infos=None):
        content = load_inert(asteroid_file)
        content["model_args"]["sample_rate"], content["infos"] = 8000, infos or {}
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(content, path)
        return str(path)

    return write


def made_by_asteroid(kind, arguments, path):
    import asteroid.models

    torch.manual_seed(0)
    model = asteroid.models.get(kind)(**arguments).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.05 * torch.randn_like(weight)
    torch.save(model.serialize(), path)
    return model


def test_convtasnet_equals_asteroids_output(asteroid_file, mixture):
    expected = torch.from_numpy(np.load(asteroid_file.with_suffix(".npz"))["sources"])
    torch.testing.assert_close(load_separator(str(asteroid_file))(mixture[None])[0], expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("kind", "arguments", "is_ours"),
    [
        ("ConvTasNet", SMALL_TCN, True),
        ("ConvTasNet", SMALL_TCN | {"n_src": 3, "skip_chan": 0, "mask_act": "softmax"}, True),
        ("ConvTasNet", SMALL_TCN | {"causal": True}, False),
        ("DPRNNTasNet", SMALL | {"bn_chan": 8, "hid_size": 8, "n_repeats": 1}, False),
        ("DPTNet", SMALL | {"ff_hid": 8, "n_repeats": 1}, False),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_files_of_the_real_package_give_its_output_and_a_gradient(kind, arguments, is_ours, mixture, tmp_path):
    theirs = made_by_asteroid(kind, arguments, tmp_path / "model.pth")
    loaded = load_separator(str(tmp_path / "model.pth"))
    assert isinstance(loaded, network.ConvTasNet) == is_ours
    torch.testing.assert_close(loaded(mixture[None]), theirs(mixture[None]), atol=1e-5, rtol=0)
    (gradient,) = torch.autograd.grad(loaded.separate(mixture.requires_grad_())[0].square().sum(), mixture)
    assert gradient.isfinite().all() and gradient.any()


def test_without_asteroid_its_other_separators_name_the_extra(tmp_path, monkeypatch):
    made_by_asteroid("DPRNNTasNet", SMALL | {"n_repeats": 1}, tmp_path / "model.pth")
    monkeypatch.setitem(sys.modules, "asteroid.models", None)
    with pytest.raises(InputError, match=r"DPRNNTasNet.*pip install .\.\[asteroid\]"):
        load_separator(str(tmp_path / "model.pth"))


def test_the_thesiss_separator_loads_by_id_and_runs_at_16_khz(restamped, asteroid_file, mixture, tmp_path, monkeypatch):
    repository = tmp_path / "models--JorisCos--ConvTasNet_Libri2Mix_sepclean_16k"
    restamped(repository / "snapshots" / ("0" * 40) / "pytorch_model.bin")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("0" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    streams = load_separator("JorisCos/ConvTasNet_Libri2Mix_sepclean_16k").separate(mixture)
    assert torch.equal(streams, load_separator(str(asteroid_file)).separate(mixture))


def test_a_wrong_stored_rate_yields_to_the_training_config_and_to_the_user(restamped, tmp_path):
    description = restamped(tmp_path / "told.bin", {"training_config": {"data": {"sample_rate": 16000}}})
    plain = restamped(tmp_path / "wav16k" / "pytorch_model.bin")
    assert load_separator(description).sample_rate == 16000
    assert load_separator(str(tmp_path / "wav16k")).sample_rate == 8000
    assert load_separator(plain, 16000).sample_rate == 16000


def test_an_8_khz_separator_is_resampled_around_inside_the_gradient(restamped, mixture, tmp_path):
    separator = load_separator(restamped(tmp_path / "narrow.bin"))
    streams = separator.separate(mixture.requires_grad_())
    expected = resample(separator(resample(mixture, 16000, 8000)[None])[0], 8000, 16000)[:, :16007]
    assert streams.shape == (2, 16007)
    assert si_sdr(streams, expected).min() > 50
    assert torch.autograd.grad(streams.square().sum(), mixture)[0].any()


def test_long_audio_is_recomputed_to_the_same_gradient_from_less_memory(asteroid_file, mixture, monkeypatch):
    separator = load_separator(str(asteroid_file)).requires_grad_(False)

    def measure():
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.numel()) or x, lambda x: x):
            loss = separator(mixture.requires_grad_()[None]).square().sum()
        return torch.autograd.grad(loss, mixture)[0], sum(kept)

    plain, plain_size = measure()
    monkeypatch.setattr(network, "_MOST_FRAMES_KEPT", 100)
    recomputed, size = measure()
    torch.testing.assert_close(recomputed, plain)
    assert size < plain_size / 2


@pytest.mark.parametrize(("frames", "dilation"), [(1, 4), (16, 1), (16, 8), (37, 32)])
def test_the_folded_filter_is_a_dilated_convolution(frames, dilation):
    layer, hidden = DilatedFilter(5, dilation), torch.randn(2, frames, 5)
    expected = functional.conv1d(hidden.mT, layer.weight.view(5, 1, 3), layer.bias, 1, dilation, dilation, 5).mT
    torch.testing.assert_close(layer(hidden), expected)


@pytest.mark.parametrize("shipped", [True, False])
def test_a_clip_separates_alike_alone_and_beside_a_longer_one(tiny, asteroid_file, mixture, shipped):
    pipeline = Pipeline(tiny, load_separator("convtasnet-small" if shipped else str(asteroid_file)))
    ((alone, _),) = pipeline.separate(Waveforms.from_clips([mixture]))
    (beside, _), _ = pipeline.separate(Waveforms.from_clips([mixture, mixture.repeat(3)]))
    torch.testing.assert_close(beside, alone, atol=1e-6, rtol=0)


@pytest.mark.parametrize("shipped", [True, False])
@pytest.mark.parametrize("samples", [1, 300, 16000])
def test_silence_of_any_length_separates_with_a_finite_gradient(asteroid_file, shipped, samples):
    silence = torch.zeros(samples, requires_grad=True)
    streams = load_separator("convtasnet-small" if shipped else str(asteroid_file)).separate(silence)
    assert streams.shape == (2, samples) and not streams.any()
    assert torch.autograd.grad(streams.sum(), silence)[0].isfinite().all()


def test_convtasnet_small_meets_its_published_figure(mishear, recipe, tiny, read_summary, tmp_path):
    save_model(tiny, tmp_path / "tiny.safetensors")
    models = "--separator", "convtasnet-small", "--recognizer", tmp_path / "tiny.safetensors"
    mishear("evaluate", *models, "--data", recipe, "--max_seconds", 4, "--eps", 0, "--out", tmp_path / "run")
    (cell,) = read_summary(tmp_path / "run")
    assert int(cell["utterances"]) == 13
    assert float(cell["si_sdri_db"]) == pytest.approx(4.85, abs=0.02)
    assert SHIPPED["convtasnet-small"].stat().st_size <= 12e6


def test_separate_writes_a_file_for_each_speaker_and_overwrites_none(mishear, refused, libri2mix, tmp_path):
    split = libri2mix / "wav16k" / "max" / "test"
    original = min((split / "mix_clean").iterdir())
    stereo = resample(read_audio(original), 16000, 44100)[:, None].repeat(1, 2)
    soundfile.write(tmp_path / "my talk.flac", stereo.numpy(), 44100)
    command = "separate", tmp_path / "my talk.flac", "--separator", "convtasnet-small", "--out", tmp_path / "parts"
    paths = [tmp_path / "parts" / f"my talk_s{number}.wav" for number in (1, 2)]
    assert mishear(*command).out.splitlines() == list(map(str, paths))
    sources = torch.stack([read_audio(split / name / original.name) for name in ("s1", "s2")])
    streams = torch.stack([read_audio(path)[: sources.shape[1]] for path in paths])
    assert (si_sdr(streams[:, None], sources).amax(dim=0) > si_sdr(read_audio(original), sources) + 3).all()
    assert "never overwrites" in refused(*command)


def test_separator_training_learns_resumes_and_writes_a_usable_model(mishear, librispeech, tmp_path):
    small = "--network.channels", 32, "--network.hidden_channels", 32, "--network.blocks", 5, "--network.speakers", 3
    mixing = "--mixing.seconds", 1, "--mixing.batch_size", 4, "--mixing.steps_per_epoch", 12
    data = "--data", librispeech / "train-clean-5", librispeech / "dev-clean"
    model = mishear("train", "--config", "separator", *data, *small, *mixing, "--epochs", 3, "--out", tmp_path / "run")
    metrics = np.genfromtxt(tmp_path / "run" / "metrics.csv", delimiter=",", names=True)
    assert metrics["train_loss"][-1] < metrics["train_loss"][0] - 0.1
    assert load_separator(model.out.strip()).separate(torch.randn(999)).shape == (3, 999)

    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    assert "Kept the weights" in mishear("train", "--resume", "--out", tmp_path / "copy").err
    mishear("train", "--config", tmp_path / "run" / "config.yaml", "--out", tmp_path / "again")
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("run", "copy", "again")}) == 1
