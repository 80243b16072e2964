"""A trained Hugging Face model loads again, in mishear and in `transformers`."""

import copy
import csv

import pytest
import torch
import transformers
from pytorch_lightning import Trainer

import mishear as api
from mishear.attacks import PGD
from mishear.core.audio import read_audio
from mishear.datamodules import SpeechDataModule
from mishear.datamodules.catalog import open_corpus
from mishear.lightning_modules import AdversarialTraining
from mishear.models.lightning_checkpoint import describe_parts
from mishear.tests.models.made_models import save_ctc, save_speech2text, save_whisper


@pytest.fixture
def start(tmp_path):
    """The folder for the untrained model."""
    torch.manual_seed(0)
    (folder := tmp_path / "start").mkdir()
    return folder


def epochs_of(run):
    return list(csv.DictReader((run / "metrics.csv").read_text().splitlines()))


@pytest.mark.parametrize(
    ("family", "threat", "eps"), [("Wav2Vec2", "snr", 30), ("Hubert", "linf", 1e-3), ("Wav2Vec2Bert", None, 0.1)]
)
def test_a_ctc_model_trains_adversarially_and_loads_with_from_pretrained(
    mishear, manifest, tmp_path, utterances, start, family, threat, eps
):
    save_ctc(family, start)
    options = ["--config", "adversarial", "--recognizer", start, "--data", manifest, "--epochs", 2, "--eps", eps]
    options += ["--steps", 1, "--adversary.validation_steps", 1, *(["--threat", threat] if threat else [])]
    path = mishear("train", *options, "--out", tmp_path / "run").out.strip()
    before, after = (transformers.AutoModelForCTC.from_pretrained(tmp_path / name) for name in ("start", "run"))
    assert len({(tmp_path / "run" / file).stat().st_mode for file in ("model.safetensors", "config.yaml")}) == 1
    assert 0 < (after.lm_head.weight - before.lm_head.weight).abs().max() < 1e-3
    assert after.config.apply_spec_augment == before.config.apply_spec_augment
    frozen = [name for name in before.state_dict() if "feature_extractor" in name]
    assert all(torch.equal(before.state_dict()[name], after.state_dict()[name]) for name in frozen)
    epochs = epochs_of(tmp_path / "run")
    assert (float(epochs[-1]["eps"]), float(epochs[-1]["attack_failures"])) == (eps, 0)

    clip = utterances[0].path
    theirs = transformers.pipeline("automatic-speech-recognition", str(tmp_path / "run"), device="cpu")
    heard = mishear("transcribe", clip, "--recognizer", path).out.split("\t")[1]
    assert heard.split() == theirs(read_audio(clip).numpy())["text"].split()
    assert mishear("train", *options, "--out", tmp_path / "run", "--resume").out.strip() == path


@pytest.mark.parametrize("family", ["Whisper", "Speech2Text"])
def test_an_encoder_decoder_trains_and_its_folder_loads_with_from_pretrained_and_as_a_recognizer(
    mishear, manifest, tmp_path, utterances, start, whisper, dev, family
):
    if family == "Whisper":
        save_whisper(start, whisper)
    else:
        save_speech2text(start, [u.texts[0] for u in [*dev, *utterances]])
    run, attack = tmp_path / "run", ["--eps", 0.1, "--steps", 1, "--adversary.validation_steps", 1]
    mishear("train", "--recognizer", start, "--data", manifest, "--epochs", 1, *attack, "--out", run)
    (epoch,) = epochs_of(run)
    assert (float(epoch["eps"]), float(epoch["attack_failures"])) == (0.1, 0)

    before, after = (transformers.AutoModelForSpeechSeq2Seq.from_pretrained(folder) for folder in (start, run))
    for part in "model.encoder.layers.0.fc1.weight", "model.decoder.layers.0.fc1.weight":
        assert 0 < (after.get_parameter(part) - before.get_parameter(part)).abs().max() < 1e-3
    assert after.generation_config.to_diff_dict() == before.generation_config.to_diff_dict()
    torch.testing.assert_close(api.load(run).model.state_dict(), after.state_dict(), atol=0, rtol=0)

    clip, processor = utterances[0].path, transformers.AutoProcessor.from_pretrained(run)
    features = processor(read_audio(clip).numpy(), sampling_rate=16000, return_tensors="pt").input_features
    opening = processor.decode(after.generate(features, num_beams=1, max_new_tokens=4)[0], skip_special_tokens=True)
    heard = mishear("transcribe", clip, "--recognizer", run).out.split("\t")[1]
    assert opening.strip() and heard.startswith(opening.strip())


def test_a_stock_trainers_checkpoint_gives_back_the_trained_weights_of_a_ctc_model(manifest, start, tmp_path):
    save_ctc("Wav2Vec2", start)
    module = AdversarialTraining(str(start), 0.1, PGD(steps=1), {"validation_steps": 1})
    trainer = Trainer(accelerator="cpu", max_epochs=1, logger=False, default_root_dir=tmp_path)
    trainer.fit(module, SpeechDataModule(open_corpus(str(manifest))))
    path = trainer.checkpoint_callback.best_model_path

    assert not torch.equal(module.recognizer.model.lm_head.weight, api.load(start).model.lm_head.weight)
    for loaded in AdversarialTraining.load_from_checkpoint(path).recognizer, api.load(path):
        assert type(loaded) is type(module.recognizer)
        torch.testing.assert_close(loaded.state_dict(), module.recognizer.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(("freeze", "trains"), [(None, False), ("nothing", True), ("lm_head", False)])
def test_the_feature_encoder_trains_only_if_nothing_is_to_be_fixed(manifest, start, freeze, trains):
    save_ctc("Wav2Vec2", start)
    trained = api.train(str(start), manifest, eps=0, epochs=1, freeze=freeze)
    before, after = (own.model.base_model.feature_extractor.state_dict() for own in (api.load(start), trained))
    assert {torch.equal(before[name], after[name]) for name in before if "conv.weight" in name} == {not trains}


def test_a_student_starts_as_its_teacher_though_its_config_asks_for_dropout(manifest, start, tmp_path):
    save_ctc("Wav2Vec2", start)
    config = transformers.AutoConfig.from_pretrained(start, layerdrop=0.9, attention_dropout=0.5, hidden_dropout=0.5)
    config.save_pretrained(start)
    windows = {"seconds": 3.0, "batch_size": 1, "steps_per_epoch": 1}
    api.train(str(start), manifest, config="unlabelled", eps=0, epochs=1, windows=windows, out=tmp_path / "run")
    assert float(epochs_of(tmp_path / "run")[0]["train_loss"]) == pytest.approx(0, abs=1e-7)


def test_a_model_is_not_saved_over_the_weights_beside_the_path_that_was_asked_for(start):
    save_ctc("Wav2Vec2", start)
    with pytest.raises(api.InputError, match="is a folder"):
        api.load(start).save(start / "mine.safetensors")


def test_a_checkpoint_that_froze_nothing_and_lacks_the_feature_encoder_opens(start, tmp_path):
    save_ctc("Wav2Vec2", start)
    module = AdversarialTraining(str(start), 0, freeze="nothing")
    module.recognizer.model.freeze_feature_encoder()
    module.trained_parts = describe_parts(module.recognizer, None, "nothing")
    module.on_save_checkpoint(checkpoint := {"state_dict": module.state_dict(), "callbacks": {}})
    assert not any("feature_extractor" in name for name in checkpoint["state_dict"])
    torch.save(checkpoint, path := tmp_path / "last.ckpt")
    torch.testing.assert_close(api.load(path).state_dict(), module.recognizer.state_dict(), atol=0, rtol=0)


def test_validation_does_not_take_a_numeral_for_lost_words(whisper, speech):
    module, rules = AdversarialTraining(copy.deepcopy(whisper), 0.1), []

    def attack(pipeline, batch):
        rules.append(pipeline.text_rule)
        raise StopIteration

    module.validation_attack = attack
    with torch.no_grad(), pytest.raises(StopIteration):
        module.eval()._readings(speech.select([0]))
    assert rules[0].same_words("NINETY SEVEN", "97.")
