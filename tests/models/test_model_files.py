import json
import os
import sys
import zipfile

import pytest
import safetensors.torch
import torch

from mishear.core.errors import InputError
from mishear.core.stft import Stft
from mishear.models.catalog import SHIPPED, load_recognizer
from mishear.models.deepspeech2.architecture import Architecture
from mishear.models.deepspeech2.network import DeepSpeech2
from mishear.models.model_file import save_model


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_model_file_describes_itself(tmp_path, speech):
    architecture = Architecture(3, "gru", 1, 8, bidirectional=False, lookahead=4, magnitude_gain=7, labels="ab_ ")
    model = DeepSpeech2(architecture, Stft(160, 80, "hann", periodic=False, sample_rate=8000)).eval()
    save_model(model, tmp_path / "model.safetensors")
    loaded = load_recognizer(str(tmp_path / "model.safetensors"))
    assert (loaded.architecture, loaded.stft) == (architecture, model.stft)
    assert torch.equal(loaded(speech.waveforms)[0], model(speech.waveforms)[0])


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-100], lambda data: data[:-100] + bytes(100), lambda data: data[9:]]
)
def test_a_damaged_model_file_is_refused(tmp_path, tiny, damage):
    path = tmp_path / "model.safetensors"
    save_model(tiny, path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"model\.safetensors is a damaged"):
        load_recognizer(str(path))


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [(None, "not written by mishear"), ({"mishear": json.dumps({"format_version": 3})}, "format version 3")],
)
def test_foreign_and_newer_files_are_told_apart_from_damaged_ones(tmp_path, metadata, cause):
    safetensors.torch.save_file({"weight": torch.zeros(1)}, tmp_path / "model.safetensors", metadata)
    with pytest.raises(InputError, match=cause):
        load_recognizer(str(tmp_path / "model.safetensors"))


def test_a_v3_checkpoint_loads_without_importing_what_it_names(reference):
    model = load_recognizer(str(reference / "v3_unigru.ckpt"))
    assert model.architecture == Architecture(32, "gru", 2, 16, bidirectional=False, lookahead=20)
    assert not {"omegaconf", "deepspeech_pytorch"} & sys.modules.keys()


@pytest.mark.parametrize("name", ["rnns.1.rnn.bias_hh_l0_reverse", "rnns.0.rnn.weight_hh_l0", "fc.0.module.1.weight"])
def test_a_missing_weight_is_named(reference, tmp_path, name):
    checkpoint = torch.load(reference / "v2_bilstm.pth", weights_only=False)
    del checkpoint["state_dict"][name]
    torch.save(checkpoint, tmp_path / "model.pth")
    with pytest.raises(InputError, match=f"lacks.*{name}"):
        load_recognizer(str(tmp_path / "model.pth"))


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_runs_no_code(reference, tmp_path, zipped):
    checkpoint = torch.load(reference / "v2_bilstm.pth", weights_only=False) | {"meta": MakesAFolder(tmp_path / "ran")}
    torch.save(checkpoint, tmp_path / "model.pth", _use_new_zipfile_serialization=zipped)
    assert load_recognizer(str(tmp_path / "model.pth")).architecture.hidden_size == 16
    assert not (tmp_path / "ran").exists()


def test_a_torchscript_program_is_not_loaded(tmp_path):
    torch.save({}, tmp_path / "model.pt")
    with zipfile.ZipFile(tmp_path / "model.pt", "a") as archive:  # PyTorch tells such a program by this entry
        archive.writestr("model/constants.pkl", b"")
    with pytest.raises(InputError, match="TorchScript"):
        load_recognizer(str(tmp_path / "model.pt"))


@pytest.mark.parametrize("name", ["v2_bilstm.pth", "v3_bilstm.ckpt"])
def test_a_truncated_checkpoint_is_refused(reference, tmp_path, name):
    (tmp_path / name).write_bytes((reference / name).read_bytes()[:200_000])
    with pytest.raises(InputError, match=f"{name} is damaged"):
        load_recognizer(str(tmp_path / name))


def test_shipped_weights_stay_under_30_mb():
    assert 0 < sum(path.stat().st_size for path in SHIPPED.values()) < 30e6
