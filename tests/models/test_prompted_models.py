"""Encoder-decoders and speech language models, against plain `transformers` on tiny models of each class."""

import json
from functools import cache

import pytest
import torch
import transformers

import mishear as api
from mishear.core.audio import read_audio
from mishear.core.errors import InputError
from mishear.core.signals import Waveforms
from mishear.models.loss_check import with_checked_loss
from mishear.tests.models.prompted_families import (
    FAMILIES,
    Plain,
    cohere,
    moonshine,
    qwen3,
    seamless,
    wav2vec2_with_bart,
)

ENGLISH, GERMAN, OTHER = "Open the front door.", "Mach das Fenster auf.", "Who reads our hearts."
TAUGHT = [moonshine, cohere, qwen3]


@pytest.fixture(scope="module")
def clips(dev):
    """The first is no whole number of frames, and ends in digital silence, where dither shows."""
    speech = read_audio(dev[0].path)
    return torch.cat([speech[24000:36170], torch.zeros(4000)]), speech[40000:46000]


@pytest.fixture(scope="module")
def made(tmp_path_factory, clips):
    """Gives a family's plain model, its folder and its recogniser. Some have learnt to say ENGLISH for a clip."""

    @cache
    def make(family):
        plain = Plain(family, [ENGLISH, GERMAN, OTHER])
        if family is qwen3:
            texts = f"language English<asr_text>{ENGLISH}", f"language German<asr_text>{GERMAN}"
            plain.learn(list(zip(map(plain.inputs, clips), texts, strict=True)), steps=60)
        elif family is wav2vec2_with_bart:  # which writes its own <s>
            plain.learn([({**plain.inputs(clips[0]), "decoder_input_ids": [[2]]}, f"<s>{ENGLISH}")], steps=15)
        elif family in TAUGHT:
            plain.learn([(plain.inputs(clips[0]), ENGLISH)], steps=25)
        folder = plain.save(tmp_path_factory.mktemp(family.__name__))
        return plain, folder, api.load(folder).requires_grad_(False)

    return make


def alone(clip):
    return Waveforms.from_clips([clip])


@pytest.mark.parametrize("family", FAMILIES)
def test_inputs_text_and_loss_are_the_librarys_and_a_gradient_reaches_the_waveform(made, clips, family):
    (plain, _, model), clip = made(family), clips[0]
    torch.testing.assert_close(model.prompter(clip, model.language), dict(plain.inputs(clip)), atol=2e-3, rtol=0)
    (heard,) = model.transcribe(alone(clip))
    assert heard == plain.text(clip, max_new_tokens=12 + (12 if model.language else 40) * len(clip) // 16000)
    assert (heard, heard.reached_cap) == (ENGLISH, False) or family not in TAUGHT

    (loss,) = model.loss(alone(source := clip.clone().requires_grad_()), [OTHER.upper().strip(".")])
    assert loss.item() == pytest.approx(plain.loss(plain.inputs(clip, "en"), OTHER).item(), rel=1e-5)
    (gradient,) = torch.autograd.grad(loss, source)
    assert gradient.isfinite().all() and gradient[:12170].count_nonzero() > 12000


@pytest.mark.parametrize("family", TAUGHT)
def test_the_loss_of_a_transcript_is_its_decodings_own_score(made, clips, family):
    model = with_checked_loss("tiny", made(family)[2], clips[:1], [ENGLISH])
    heard, score = model.read_greedily(clips[0])
    assert model.loss(alone(clips[0]), [ENGLISH.upper().strip(".")]).item() == pytest.approx(score, abs=1e-4)
    assert (heard, model.writes_prose) == (ENGLISH, True)


@pytest.mark.parametrize("family", TAUGHT)
def test_a_beam_a_language_and_half_precision_reach_the_model(made, clips, family):
    (plain, _, model), clip = made(family), clips[1]
    german = model.in_language("de")
    assert german.with_beam(3).transcribe(alone(clip)) == [plain.text(clip, "de", num_beams=3, max_new_tokens=27)]
    exact = plain.loss(plain.inputs(clip, "de"), OTHER).item()
    assert german.loss(alone(clip), [OTHER]).item() == pytest.approx(exact, rel=1e-5)
    with torch.autocast("cpu", torch.bfloat16):
        loss = german.loss(alone(source := clip[1:].clone().requires_grad_()), [OTHER])
    assert loss.dtype == torch.float32 and loss.item() == pytest.approx(exact, rel=0.05)
    assert torch.autograd.grad(loss, source)[0].norm() > 0


def test_a_language_model_names_each_clips_language_and_the_loss_follows_that_tag(made, clips):
    plain, _, model = made(qwen3)
    heard = model.transcribe(audio := Waveforms.from_clips(list(clips)))
    assert [(text, text.language) for text in heard] == [(ENGLISH, "en"), (GERMAN, "de")]
    expected = [plain.loss(plain.inputs(*own), OTHER).item() for own in zip(clips, ["en", "de"], strict=True)]
    for recognizer in model, model.in_own_style(clips[1:]):
        assert recognizer.loss(audio, [OTHER] * 2).tolist() == pytest.approx(expected, rel=1e-5)


def test_a_reference_takes_the_style_of_a_fine_tuned_model(clips, tmp_path):
    plain = Plain(qwen3, [ENGLISH, text := " open the front door"])
    plain.learn([(inputs := plain.inputs(clips[1], "en"), text)], steps=25)
    model = api.load(plain.save(tmp_path)).in_language("en").in_own_style(clips[1:])
    assert model.loss(alone(clips[1]), [ENGLISH]).item() == pytest.approx(plain.loss(inputs, text).item(), abs=1e-4)


@pytest.mark.parametrize(("family", "seconds"), [(moonshine, 38), (cohere, 35), (qwen3, 120)])
def test_a_long_recording_is_refused_and_not_cut(made, family, seconds):
    model = made(family)[2]
    model.check_text(ENGLISH, seconds * 16000)
    for use in lambda clip: model.transcribe(alone(clip)), lambda clip: model.check_text(ENGLISH, len(clip)):
        with pytest.raises(InputError, match=f"takes up to {seconds} s, not {seconds}.5"):
            use(torch.zeros(seconds * 16000 + 8000))


@pytest.mark.parametrize("family", [cohere, seamless, qwen3])
def test_an_unknown_language_gets_one_line_with_the_known_ones(made, refused, dev, family):
    line = refused("transcribe", dev[0].path, "--recognizer", made(family)[1], "--language", "sw")
    assert "sw" in line and "en" in line.partition("sw")[2]


def test_evaluate_and_train_run_and_the_trained_folder_keeps_its_processor(
    made, clips, mishear, manifest, read_rows, tmp_path
):
    options = "--recognizer", made(qwen3)[1], "--data", manifest
    mishear("evaluate", *options, "--eps", 0, 0.3, "--steps", 2, "--checks", 0, "--limit", 1, "--out", tmp_path / "run")
    clean, attacked = read_rows(tmp_path / "run")
    assert clean["hypotheses"][0] in (ENGLISH, GERMAN) and attacked["snr_db"] > 0
    mishear("train", *options, "--epochs", 1, "--out", tmp_path / "trained")
    assert api.load(tmp_path / "trained").transcribe(alone(clips[0])) == [ENGLISH]


def test_what_cannot_work_is_refused_without_its_weights(tmp_path, monkeypatch):
    config, processor = qwen3([ENGLISH])
    processor.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(config.to_dict() | {"thinker_config": {}}))
    with pytest.raises(InputError, match="name ends in -hf"):
        api.load(tmp_path)
    config.save_pretrained(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("torch.clamp", lambda values, min: values.clamp_min(0.01))
        with pytest.raises(InputError, match="gives other features than the differentiable twin"):
            api.load(tmp_path)
    (tmp_path / "chat_template.jinja").unlink()
    with pytest.raises(InputError, match=r"Qwen3ASRProcessor refuses: .*chat template"):
        api.load(tmp_path)
    for part in transformers.GraniteSpeechConfig(), transformers.GraniteSpeechFeatureExtractor(), processor.tokenizer:
        part.save_pretrained(tmp_path / "granite")
    with pytest.raises(InputError, match="GraniteSpeechFeatureExtractor has no differentiable twin"):
        api.load(tmp_path / "granite")
