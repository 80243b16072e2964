"""Families whose weights are not fetched are tested on tiny random models of their class."""

import pytest
import torch
import transformers

from mishear.attacks.settings import AttackSettings
from mishear.core.audio import read_audio
from mishear.core.errors import InputError
from mishear.core.signals import Waveforms
from mishear.models.catalog import load_recognizer
from mishear.models.pipeline import Pipeline
from mishear.scoring.text_rules import BASIC
from mishear.tests.models.made_models import save_ctc, save_parakeet, save_speech2text

WAV2VEC2, WHISPER = "facebook/wav2vec2-base-960h", "openai/whisper-tiny"
FAMILIES = [WAV2VEC2, WHISPER, "Hubert", "WavLM", "Wav2Vec2Bert", "Data2VecAudio", "Speech2Text", "Parakeet"]


@pytest.fixture(scope="module", params=FAMILIES)
def name(request, tmp_path_factory, dev):
    if "/" in request.param:
        return request.param
    folder = tmp_path_factory.mktemp(request.param)
    torch.manual_seed(0)
    if save := {"Speech2Text": save_speech2text, "Parakeet": save_parakeet}.get(request.param):
        save(folder, [u.texts[0] for u in dev])
    else:
        save_ctc(request.param, folder)
    return str(folder)


@pytest.fixture(scope="module")
def model(name, request):
    return request.getfixturevalue("whisper") if name == WHISPER else load_recognizer(name).requires_grad_(False)


@pytest.fixture
def quick_model(name, model, request):
    """For tests to which the length of Whisper's window means nothing."""
    return request.getfixturevalue("brief_whisper") if name == WHISPER else model


@pytest.fixture(scope="module")
def clip(dev):
    """Two seconds from within a sentence."""
    return read_audio(dev[0].path)[24000:56000]


def test_the_text_is_that_of_the_transformers_pipeline(name, model, clip):
    ((heard,),) = Pipeline(model).transcribe(Waveforms.from_clips([clip]))
    own_decoding = {"generate_kwargs": {"num_beams": 1, "max_new_tokens": 12 + 40 * len(clip) // 16000}}
    theirs = transformers.pipeline("automatic-speech-recognition", name, device="cpu")
    expected = theirs(clip.numpy(), **own_decoding if model.model.config.is_encoder_decoder else {})["text"]
    assert heard.split() == expected.split() != []


@pytest.mark.parametrize("samples", [16000, 16170])
def test_features_match_the_extractors(model, clip, samples):
    theirs = model.front_end.extractor(clip[:samples].numpy(), sampling_rate=16000, return_tensors="pt")
    ours, theirs = model.front_end(clip[:samples]), theirs[model.model.main_input_name][0]
    torch.testing.assert_close(ours, theirs[: len(ours)], atol=1e-3, rtol=0)
    assert not theirs[len(ours) :].any()  # Parakeet's end in a frame of padding


def test_a_second_load_has_the_same_weights_so_that_an_evaluation_can_resume(name, model):
    torch.testing.assert_close(load_recognizer(name).state_dict(), model.state_dict(), rtol=0, atol=0)


def test_an_attack_reaches_the_waveform_and_raises_the_loss(quick_model, clip, make_batch):
    pipeline, batch = Pipeline(quick_model), make_batch([clip], ["WHO READS OUR HEARTS"])
    example = AttackSettings(attack="fgsm").build(pipeline, 0.003)(pipeline, batch)
    assert (example.threat.name, example.failures) == ("relative-audio", [None])
    assert pipeline.loss(example.signal, batch.texts) > pipeline.loss(batch.waveforms, batch.texts)


def test_a_clip_has_the_same_loss_gradient_and_text_alone_and_beside_a_longer_one(name, quick_model, clip):
    def results(clips, texts):
        audio = Waveforms.from_clips([own.clone().requires_grad_() for own in clips])
        loss = quick_model.loss(audio, texts)
        gradient = torch.autograd.grad(loss.sum(), audio.samples)[0]
        assert not gradient[-1, 12170:].any()
        return loss[-1], gradient[-1, :12170], Pipeline(quick_model).transcribe(audio)[-1]

    alone, beside = results([clip[:12170]], ["THE"]), results([clip[8000:], clip[:12170]], ["A WORD", "THE"])
    torch.testing.assert_close(beside[0], alone[0], atol=1e-4, rtol=1e-5)
    assert (beside[1] - alone[1]).norm() < 1e-3 * alone[1].norm() and beside[2] == alone[2]
    # Padding reaches a clip through data2vec's stack of convolutions for position.
    assert quick_model.gains_from_batches == ("Data2VecAudio" not in name and "Speech2Text" not in name)


def test_a_moment_of_silence_has_a_finite_gradient(quick_model):
    audio = Waveforms.from_clips([torch.zeros(50, requires_grad=True)])
    assert torch.autograd.grad(quick_model.loss(audio, [""]), audio.samples)[0].isfinite().all()


def test_case_does_not_change_a_target_and_a_digit_is_named(name, quick_model, clip):
    audio = Waveforms.from_clips([clip[:16000]])
    assert quick_model.loss(audio, ["open it"]) == quick_model.loss(audio, ["OPEN IT"])
    if name != WHISPER:  # which can write anything
        with pytest.raises(InputError, match="cannot spell '7'"):
            quick_model.check_target("gate 7")


def test_wav2vec2_refuses_a_target_by_its_own_frame_count():
    model = load_recognizer(WAV2VEC2)
    assert model(Waveforms.from_clips([torch.randn(2000)]))[1].item() == 6
    model.check_text("HELLO", 2000)
    with pytest.raises(InputError, match="needs 6 frames and the audio has 5"):
        model.check_text("HELLO", 1999)


def test_a_bad_target_for_a_hub_model_is_the_only_line_printed(refused, manifest, tmp_path):
    options = "--data", manifest, "--target", "gate 7", "--out", tmp_path / "run"
    assert "cannot spell '7'" in refused("evaluate", "--recognizer", WAV2VEC2, *options)


def test_evaluate_compares_recognisers_of_different_kinds_without_a_separator(mishear, manifest, read_rows, tmp_path):
    manifest.write_text(manifest.read_text().splitlines()[0])
    options = "--data", manifest, "--eps", 0, 0.3, "--attack", "fgsm", "--checks", 0
    mishear("evaluate", "--recognizer", "ds2-an4", WAV2VEC2, *options, "--out", tmp_path / "run")
    rows = read_rows(tmp_path / "run")
    assert [(row["threat"], row["snr_db"] is None) for row in rows] == [
        ("relative-audio", True),
        ("relative-audio", False),
    ] * 2
    said = mishear("transcribe", tmp_path / "run" / rows[3]["audio"], "--recognizer", WAV2VEC2).out
    assert BASIC(said.split("\t")[1]) == BASIC(rows[3]["hypotheses"][0])


def test_whisper_is_not_given_a_language_model(refused, manifest, tmp_path):
    options = "--recognizer", WHISPER, "--data", manifest, "--out", tmp_path / "run"
    assert "for CTC models" in refused("evaluate", *options, "--lm", "words.arpa")


def test_a_model_without_a_trained_output_layer_is_refused(tmp_path):
    save_ctc("Hubert", tmp_path, head="Model")
    with pytest.raises(InputError, match="lacks the weight lm_head"):
        load_recognizer(str(tmp_path))


def test_what_cannot_work_is_refused_without_its_weights(tmp_path, dev, monkeypatch):
    save_parakeet(tmp_path, [u.texts[0] for u in dev])
    (tmp_path / "model.safetensors").unlink()
    with monkeypatch.context() as patch:
        patch.setattr("transformers.models.parakeet.feature_extraction_parakeet.LOG_ZERO_GUARD_VALUE", 0.01)
        with pytest.raises(InputError, match="gives other features than the differentiable twin"):
            load_recognizer(tmp_path)
    pieces = tmp_path / "tokenizer.json"
    pieces.write_text(pieces.read_text(encoding="utf-8").replace("\u2581", "#"), encoding="utf-8")
    with pytest.raises(InputError, match="neither characters nor SentencePiece"):
        load_recognizer(tmp_path)


@pytest.mark.parametrize("flags", [["--recognizer"], ["--recognizer", "ds2-an4", "--separator"]])
def test_a_model_that_cannot_be_downloaded_gets_one_line(refused, dev, flags, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    line = refused("transcribe", dev[0].path, *flags, "someone/some-model")
    assert "cannot download someone/some-model" in line and "give its path" in line
