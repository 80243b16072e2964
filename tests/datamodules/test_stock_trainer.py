import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from pytorch_lightning import LightningModule, Trainer

from mishear.core.audio import as_clip, read_audio
from mishear.core.errors import InputError
from mishear.datamodules import MixingConfig, MixtureDataModule, SpeechDataModule
from mishear.datamodules.corpora.in_memory import one_recording
from mishear.datamodules.screening import TextCheck

QUIET = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


class Listener(LightningModule):
    """Notes the ids that it is given, by stage and epoch, in a file for each process."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.weight, self.heard = folder, torch.nn.Parameter(torch.ones(())), {}

    def training_step(self, batch, _=None):
        self.heard.setdefault(f"{self.trainer.state.stage.value} {self.current_epoch}", []).extend(batch.ids)
        (self.folder / f"{self.global_rank}.json").write_text(json.dumps(self.heard))
        return (self.weight * batch.audio).square().sum()

    validation_step = test_step = training_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.0)


@pytest.fixture
def pairs(utterances):
    return [(read_audio(u.path), u.texts[0]) for u in utterances]


def test_two_processes_of_a_stock_trainer_hear_each_utterance_once_an_epoch(tmp_path):
    data = SpeechDataModule("sample", limit=9, batch_size=2)
    trainer = Trainer(strategy="ddp_fork", devices=2, max_epochs=2, enable_model_summary=False, **QUIET)
    trainer.fit(Listener(tmp_path), data)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    for stage, split in ("train 0", "train"), ("train 1", "train"), ("validate 1", "validation"):
        assert sorted(first[stage] + second[stage]) == sorted(u.id for u in data.speech(split).utterances)
    assert first["train 0"] != first["train 1"]
    assert first["sanity_check 0"]


def test_the_modules_text_checks_apply_in_validate_and_test(pairs, tiny, tmp_path):
    module, trainer = Listener(tmp_path), Trainer(**QUIET)
    module.text_checks = [TextCheck(tiny)]
    data = SpeechDataModule([*pairs, (pairs[0][0], "привет")], validation=pairs[:1], skip_bad=True)
    trainer.test(module, data, verbose=False)
    trainer.validate(module, data, verbose=False)
    assert module.heard == {"test 0": ["1", "2", "0"], "validate 0": ["0"]}
    assert [item.id for item in data.left_out] == ["3"]


def test_a_stock_trainer_refuses_to_validate_on_a_copy_of_training_audio(pairs, tmp_path):
    data = SpeechDataModule(pairs[:2], validation=[pairs[2], (pairs[1][0] / 2, "quieter")])
    with pytest.raises(InputError, match="item 1 of the data is in both the training and the validation data"):
        Trainer(max_epochs=1, **QUIET).fit(Listener(tmp_path), data)


def test_the_corpus_opens_on_first_use_and_the_modules_pickle(manifest, pairs):
    with pytest.raises(InputError, match="no such path"):
        SpeechDataModule(manifest.with_name("absent")).prepare_data()
    pooled = MixtureDataModule([pairs, pairs[::-1], manifest], validation=pairs, mixing=MixingConfig(seconds=0.5))
    for data in SpeechDataModule(manifest), SpeechDataModule(manifest.parent, validation=pairs), pooled:
        batch = next(iter(data.train_dataloader()))
        assert torch.equal(next(iter(pickle.loads(pickle.dumps(data)).train_dataloader())).audio, batch.audio)
    assert len(pooled.training_speech) == 9
    assert batch.sources.shape == (10, 2, 8000)


def test_samples_have_the_identity_of_their_files_and_leave_nothing_on_disk(utterances, pairs):
    clips = [pairs[0][0].double().numpy(), (pairs[1][0][None], 16000), pairs[2][0]]
    data = SpeechDataModule([(clip, text) for clip, (_, text) in zip(clips, pairs, strict=True)])
    roster = data.speech("test").roster
    assert not list(Path(os.environ["MISHEAR_CACHE"]).iterdir())
    of_files = SpeechDataModule([(str(u.path), u.texts[0]) for u in utterances]).speech("test").roster
    assert [member[1:] for member in roster] == [member[1:] for member in of_files]
    assert [member.id for member in of_files] == [u.id for u in utterances]


def test_one_recording_with_sources_is_a_mixture(pairs):
    clip = pairs[0][0]
    sources = torch.stack([clip, -clip])
    data = MixtureDataModule(one_recording("call", clip, ("A", "B"), sources))
    (batch,) = data.test_dataloader()
    assert (batch.ids, batch.texts) == (["call"], [("A", "B")])
    assert torch.equal(batch.audio[0], clip)
    assert torch.equal(batch.sources[0], sources)
    assert data.speech("test").roster[0].signatures
    assert not list(Path(os.environ["MISHEAR_CACHE"]).iterdir())


def test_samples_are_resampled_as_their_file_is(pairs, tmp_path):
    soundfile.write(tmp_path / "a.wav", samples := pairs[0][0].numpy(), 22050, subtype="FLOAT")
    assert torch.equal(as_clip(samples, 22050), read_audio(tmp_path / "a.wav"))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ([(torch.zeros(2, 9), "A")], r"item 0 of the data: audio must be a file, .* has the shape \(2, 9\)"),
        ([(torch.zeros(0), "A")], r"has the shape \(0,\)"),
        ([(np.ones(9, np.int16), "A")], "holds int16"),
        ([(torch.full((9,), torch.nan), "A")], "holds NaN"),
        ([(torch.full((9,), -3000.0), "A")], "reaches 3000"),
        ([((torch.zeros(9), 44.1), "A")], "sample_rate must be a whole number"),
        ([(torch.zeros(9), 16000, "A")], r"must be \(audio, text\), not \(Tensor, int, str\)"),
        ([], "lists no utterances"),
        (iter([]), "not a list_iterator"),
    ],
)
def test_bad_data_is_refused_with_the_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        SpeechDataModule(data).test_dataloader()
