"""Training without transcripts, adapters, and a model that is stored as a difference."""

import copy
import csv
import shutil
from pathlib import Path

import peft
import pytest
import soundfile
import torch
import transformers
from huggingface_hub import hf_hub_download

import mishear as api
from mishear.core.audio import read_audio
from mishear.core.errors import InputError
from mishear.core.signals import Waveforms
from mishear.datamodules import UnlabelledDataModule, WindowsConfig
from mishear.datamodules.training_audio import training_audio
from mishear.lightning_modules import UnlabelledTraining
from mishear.lightning_modules.training_module import TrainingModule
from mishear.models.huggingface.whisper import Whisper
from mishear.models.model_file import save_difference
from mishear.run_files.config import dotted_settings
from mishear.tests.jobs.test_resume import after_calls, terminate
from mishear.tests.lightning_modules.test_memory_and_precision import gradients
from mishear.tests.models.made_models import save_ctc, save_whisper
from mishear.tests.pretended_gpu import pretend

DS2_PARTS = "convolutions", "recurrent", "output_norm", "output"
QUICK = ["--steps", 1, "--adversary.validation_steps", 1, "--windows.batch_size", 1, "--windows.steps_per_epoch", 2]


@pytest.fixture(scope="module")
def start(tmp_path_factory, whisper):
    """A small random Whisper that ends each text after a few tokens."""
    torch.manual_seed(0)
    save_whisper(folder := tmp_path_factory.mktemp("start"), whisper, max_target_positions=12)
    return folder


@pytest.fixture
def recordings(utterances, tmp_path):
    (folder := tmp_path / "recordings").mkdir()
    for utterance in utterances:
        shutil.copyfile(utterance.path, folder / f"{utterance.id}.wav")
    return folder


def test_quick_transcripts_and_outputs_are_those_of_the_library(brief_whisper, dev, test_data):
    clips = [read_audio(path)[:24000] for path in (dev[0].path, test_data / "data/german/de_rhasspy-0004.flac")]
    audio, model = Waveforms.from_clips([clips[0][:20000], clips[1]]), brief_whisper.model
    with torch.no_grad():
        heard, usual = brief_whisper.quick_transcripts(audio), brief_whisper.transcribe(audio)
        assert heard == usual and [own.language for own in heard] == [own.language for own in usual]
        outputs = brief_whisper.outputs_along(audio, heard)
        features = brief_whisper.front_end.extractor(clips[1].numpy(), sampling_rate=16000, return_tensors="pt")
        logits = model(features.input_features, decoder_input_ids=outputs.script.inputs[1:]).logits[0]
    own, codes = outputs.log_probs[outputs.rows == 1], list(model.generation_config.lang_to_id.values())
    assert len(own) == 1 + len(brief_whisper.tokenizer.encode(f" {heard[1]}", add_special_tokens=False)) > 2
    torch.testing.assert_close(own, logits[3 : 3 + len(own)].log_softmax(dim=1), atol=5e-3, rtol=0)
    torch.testing.assert_close(outputs.languages[1], logits[0, codes].log_softmax(dim=0), atol=5e-3, rtol=0)


def test_one_long_recording_is_cut_into_parts_that_fill_windows(dev, tmp_path):
    whole = torch.cat([read_audio(utterance.path) for utterance in dev[:4]])
    soundfile.write(path := tmp_path / "talk.wav", whole, 16000, "FLOAT")
    windows = WindowsConfig(4.0, batch_size=12, reversed_share=0)
    data = UnlabelledDataModule(path, windows=windows)
    parts = data.corpus.listed("train")
    assert torch.equal(torch.cat([part.read().audio for part in parts]), whole)
    training, validation = data.for_training()
    assert len(training) + len(validation) == len(parts) and max(training.seconds) <= 4

    data.transcripts.update({part.id: part.id for part in parts})
    batch, by_id = next(iter(data.train_dataloader())), {part.id: part.read().audio for part in training.utterances}
    named = [[by_id[name] for name in text.split()] for (text,) in batch.texts]
    assert min(map(len, named)) == 1 < max(map(len, named))
    for window, (first, *others) in zip(batch.waveforms.clips(), named, strict=True):
        assert torch.equal(window[: len(first)], first)
        assert torch.equal(window[-len(last := [first, *others][-1]) :], last)


def test_a_long_recording_that_was_cut_up_for_training_is_not_scored_whole(utterances, tmp_path):
    talk, other = (read_audio(utterance.path) for utterance in utterances[1:])
    soundfile.write(path := tmp_path / "talk.wav", talk, 16000)
    options = {"windows": {"seconds": 1.2, "batch_size": 1, "steps_per_epoch": 1}, "validation": [(other, "")]}
    model = api.train("ds2-sample", path, config="unlabelled", eps=0, epochs=1, **options)
    with pytest.raises(InputError, match="trained on the audio of 1 of these 2"):
        api.evaluate(model, [(talk, "yes"), (other, "no")], eps=0)


def test_only_unchanged_weights_have_the_revision_of_their_commit(tmp_path):
    model = api.load("openai/whisper-tiny")
    assert model.revision == Path(hf_hub_download("openai/whisper-tiny", "config.json")).parent.name
    save_difference(model, "openai/whisper-tiny", path := tmp_path / "robust.safetensors")
    model.in_language("de").note_change()
    assert model.revision is api.load(path).revision is None


def test_a_ctc_model_comes_closer_under_attack_to_what_it_heard_on_clean_speech(mishear, recordings, tmp_path):
    options = ["--recognizer", "ds2-an4", "--data", recordings, *QUICK, "--windows.seconds", 3.5, "--eps", 0.5]
    options += ["--windows.steps_per_epoch", 5, "--epochs", 1, "--limit", 1, "--windows.reversed_share", 0]
    options += ["--augment.speed", 0, "--augment.equalizer_db", 0]
    losses = []
    for lr in 1e-9, 3e-4:
        mishear("train", "--config", "unlabelled", *options, "--optimizer.lr", lr, "--out", run := tmp_path / str(lr))
        (epoch,) = csv.DictReader((run / "metrics.csv").read_text().splitlines())
        losses.append((float(epoch["val_loss"]), float(epoch["train_attacked_loss"])))
    (clean, attacked), (_, hardened) = losses
    assert clean < 1e-4 and hardened < 0.9 * attacked

    with pytest.raises(InputError, match="had another teacher"):
        UnlabelledTraining.load_from_checkpoint(run / "last.ckpt")
    module = UnlabelledTraining.load_from_checkpoint(run / "last.ckpt", recognizer="ds2-an4")
    torch.testing.assert_close(module.teacher.state_dict(), api.load("ds2-an4").state_dict())


@pytest.mark.parametrize(("recipe", "eps"), [("unlabelled-whisper", 0.15), ("unlabelled-wav2vec2", 38)])
def test_a_recipe_for_a_gpu_runs_at_tiny_size(mishear, start, recordings, tmp_path, recipe, eps):
    if recipe.endswith("wav2vec2"):
        (start := tmp_path / "start").mkdir()
        save_ctc("Wav2Vec2", start)
    options = ["--recognizer", start, "--data", recordings, *QUICK, "--epochs", 1, "--trainer.precision", "32-true"]
    mishear("train", "--config", recipe, *options, "--out", run := tmp_path / "run")
    (epoch,) = csv.DictReader((run / "metrics.csv").read_text().splitlines())
    assert (float(epoch["eps"]), float(epoch["attack_failures"])) == (eps, 0)
    assert float(epoch["train_attacked_loss"]) > float(epoch["train_clean_loss"])


def test_an_adapter_resumes_exactly_and_loads_in_every_way(
    mishear, start, recordings, tmp_path, monkeypatch, assert_same_training
):
    command = ["train", "--config", "unlabelled", "--recognizer", start, "--data", recordings, *QUICK, "--epochs", 1]
    command += ["--lora", 2, "--optimizer.average", 0.5, "--optimizer.lr", 0.1, "--resume", "--out"]
    mishear(*command, run := tmp_path / "run")
    with after_calls(monkeypatch, TrainingModule, "on_after_backward", 1, terminate):
        mishear(*command, tmp_path / "stopped", status=143)
    mishear(*command, tmp_path / "stopped")
    assert_same_training(run, tmp_path / "stopped")
    state = torch.load(run / "last.ckpt", weights_only=True)
    assert all("lora_" in name for key in ("state_dict", "current_model_state") for name in state[key])

    original, merged = (transformers.AutoModelForSpeechSeq2Seq.from_pretrained(folder) for folder in (start, run))
    before, after = copy.deepcopy(original.state_dict()), merged.state_dict()
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    assert changed and all(name.startswith("model.encoder.layers") for name in changed)
    by_peft, adapted = peft.PeftModel.from_pretrained(original, run / "adapter"), api.load(run / "adapter")
    module = UnlabelledTraining.load_from_checkpoint(run / "last.ckpt")
    module.recognizer.merge_adapter()
    for model in by_peft.merge_and_unload(), module.recognizer.model, adapted.model, api.load(run / "last.ckpt").model:
        torch.testing.assert_close(model.state_dict(), after, atol=1e-7, rtol=0)
    assert len(training_audio(adapted)) == 2
    assert dotted_settings((run / "config.yaml").read_text())["loader.batch_size"] == 1
    from_checkpoint = [run / "last.ckpt", "--data", recordings, "--lora", 2, "--out", tmp_path / "next"]
    assert "start from its run's folder" in mishear(*command[:4], *from_checkpoint, status=2).err


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_whisper_learns_the_same_from_a_batch_that_had_to_be_split(brief_whisper, speech, monkeypatch):
    batch, outputs_like = speech.select([0, 1]), Whisper.outputs_like
    batch = batch._replace(audio=batch.audio * torch.tensor([[1.0], [0.01]]))

    def gradient():
        return gradients(copy.deepcopy(brief_whisper).requires_grad_(), [batch], UnlabelledTraining)[0][0]

    def fits_one_beside_the_weights(self, audio, script):
        if any(weight.requires_grad for weight in self.model.parameters()) and len(audio.lengths) > 1:
            raise torch.OutOfMemoryError
        return outputs_like(self, audio, script)

    whole = gradient()
    monkeypatch.setattr(Whisper, "outputs_like", fits_one_beside_the_weights)
    assert (gradient() - whole).norm() < 1e-3 * whole.norm()


@pytest.mark.filterwarnings("ignore:'pin_memory'")
def test_a_model_that_trained_on_a_gpu_is_stored_as_a_difference(start, recordings, tmp_path, monkeypatch):
    options = {name[2:]: value for name, value in zip(QUICK[::2], QUICK[1::2], strict=True)}
    trainer, base = {"accelerator": "cuda", "precision": "32-true"}, shutil.copytree(start, tmp_path / "base")
    with pretend(monkeypatch):
        model = api.train(str(base), recordings, config="unlabelled", epochs=1, trainer=trainer, **options)
    assert all(weight.requires_grad for weight in model.parameters())
    with pytest.raises(InputError, match="has trained in memory"):
        api.train(model, recordings, config="unlabelled", lora=2)
    assert not UnlabelledTraining(model).trained_parts  # its checkpoints could not find the fixed weights elsewhere
    save_difference(model, str(base), path := tmp_path / "robust.safetensors", training_audio(model))
    loaded, before = api.load(path), api.load(base).state_dict()
    for name, weight in model.state_dict().items():
        change = (weight - before[name]).abs().max()
        assert not (change and ("decoder" in name or "embed_positions" in name))
        assert (loaded.state_dict()[name] - weight).abs().max() <= change / 254 + 1e-7
    assert (model.model.get_encoder().conv1.weight - before["model.model.encoder.conv1.weight"]).abs().max() > 1e-5
    assert len(training_audio(loaded)) == 2

    model.save(base / "model.safetensors")
    with pytest.raises(InputError, match="a difference from other weights"):
        api.load(path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--config", "unlabelled"], "give it as --recognizer"),
        (["--recognizer", "ds2-an4", "--lora", 4], "needs a Hugging Face model"),
        (["--recognizer", "ds2-an4", "--freeze", "decoder"], "has no part decoder"),
        (["--recognizer", "ds2-an4", "--freeze", *DS2_PARTS], "leaves nothing to train"),
        (["--config", "unlabelled", "--recognizer", "ds2-an4", "--threat", "prefix"], "use another --threat"),
    ],
)
def test_what_cannot_train_is_refused(refused, manifest, tmp_path, options, cause):
    assert cause in refused("train", "--data", manifest, *options, "--out", tmp_path / "run")


def test_a_model_that_came_frozen_is_refused_without_blaming_an_option(manifest):
    with pytest.raises(InputError, match=r"^no weight of the model requires a gradient"):
        api.train(api.load("ds2-an4").requires_grad_(False), manifest)


def test_a_refused_run_leaves_no_adapter_in_the_callers_model(start, recordings):
    model = api.load(start)
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(InputError, match="both the training and the validation"):
        api.train(model, recordings, config="unlabelled", lora=2, validation=recordings)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_a_difference_holds_an_unmerged_adapter_and_finds_its_original_from_anywhere(start, tmp_path, monkeypatch):
    module = UnlabelledTraining(model := api.load(start), lora=2)
    assert (module.optimizer_settings.lr, module.hparams["freeze_batch_norm"]) == (5e-4, True)
    for weight in filter(lambda weight: weight.requires_grad, model.parameters()):
        torch.nn.init.constant_(weight, 0.1)
    monkeypatch.chdir(start.parent)
    save_difference(model, start.name, path := tmp_path / "robust.safetensors")
    monkeypatch.chdir(tmp_path)
    name = "model.model.encoder.layers.0.fc1.weight"
    change = api.load(path).state_dict()[name] - api.load(start).state_dict()[name]
    torch.testing.assert_close(change, torch.full_like(change, 2 * 0.1 * 0.1))
