"""Families whose weights are not fetched are tested on tiny random models of their class."""

import csv
import io
import json
import string

import pytest
import sentencepiece
import torch
import transformers

from mishear.attacks.settings import AttackSettings
from mishear.core.audio import as_16_bit, read_audio
from mishear.core.errors import InputError
from mishear.core.signals import Waveforms
from mishear.datamodules.catalog import open_corpus
from mishear.models.catalog import load_recognizer
from mishear.models.pipeline import Pipeline
from mishear.scoring.error_rates import error_rates
from mishear.scoring.text_rules import BASIC

WAV2VEC2, WHISPER = "facebook/wav2vec2-base-960h", "openai/whisper-tiny"
TINY = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
FAMILIES = [WAV2VEC2, WHISPER, "Hubert", "WavLM", "Wav2Vec2Bert", "Speech2Text"]


def save_ctc(family, folder, head="ForCTC"):
    tokens = ["|", *string.ascii_lowercase, "'", "<unk>", "<s>", "</s>", "<pad>"]
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json")).save_pretrained(folder)
    on_banks = family == "Wav2Vec2Bert"
    size = TINY | ({} if on_banks else {"conv_dim": (8,) * 7})
    config = getattr(transformers, f"{family}Config")(vocab_size=len(tokens), pad_token_id=len(tokens) - 1, **size)
    getattr(transformers, family + head)(config).save_pretrained(folder)
    extractor = transformers.SeamlessM4TFeatureExtractor if on_banks else transformers.Wav2Vec2FeatureExtractor
    extractor().save_pretrained(folder)


def save_speech2text(folder, texts):
    model = io.BytesIO()
    lines = iter(text.lower() for text in texts)
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=lines, model_writer=model, vocab_size=60, minloglevel=2)
    (folder / "pieces.model").write_bytes(model.getvalue())
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).id_to_piece(list(range(3, 60)))
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *pieces]
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    transformers.Speech2TextTokenizer(str(folder / "vocab.json"), str(folder / "pieces.model")).save_pretrained(folder)
    parts = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    size = {f"{side}_{part}": value for side in ("encoder", "decoder") for part, value in parts.items()}
    config = transformers.Speech2TextConfig(vocab_size=len(tokens), d_model=16, conv_channels=16, init_std=0.5, **size)
    transformers.Speech2TextForConditionalGeneration(config).save_pretrained(folder)
    transformers.Speech2TextFeatureExtractor().save_pretrained(folder)


@pytest.fixture(scope="module")
def dev(librispeech):
    return sorted(open_corpus(str(librispeech / "dev-clean")).read("test"), key=lambda u: u.path.stat().st_size)


@pytest.fixture(scope="module", params=FAMILIES)
def name(request, tmp_path_factory, dev):
    if "/" in request.param:
        return request.param
    folder = tmp_path_factory.mktemp(request.param)
    torch.manual_seed(0)
    if request.param == "Speech2Text":
        save_speech2text(folder, [u.texts[0] for u in dev])
    else:
        save_ctc(request.param, folder)
    return str(folder)


@pytest.fixture(scope="module")
def model(name):
    return load_recognizer(name).requires_grad_(False)


@pytest.fixture(scope="module")
def clip(dev):
    return read_audio(dev[0].path)


def test_the_text_is_that_of_the_transformers_pipeline(name, model, clip):
    ((heard,),) = Pipeline(model).transcribe(Waveforms.from_clips([clip]))
    own_decoding = {"generate_kwargs": {"num_beams": 1, "max_new_tokens": 12 + 40 * len(clip) // 16000}}
    theirs = transformers.pipeline("automatic-speech-recognition", name, device="cpu")
    expected = theirs(clip.numpy(), **own_decoding if model.model.can_generate() else {})["text"]
    assert heard.split() == expected.split() != []


@pytest.mark.parametrize("samples", [16000, 16170])
def test_features_match_the_extractors(model, clip, samples):
    theirs = model.front_end.extractor(clip[:samples].numpy(), sampling_rate=16000, return_tensors="pt")
    torch.testing.assert_close(
        model.front_end(clip[:samples]), theirs[model.model.main_input_name][0], atol=1e-3, rtol=0
    )


def test_a_second_load_has_the_same_weights_so_that_an_evaluation_can_resume(name, model):
    torch.testing.assert_close(load_recognizer(name).state_dict(), model.state_dict(), rtol=0, atol=0)


def test_an_attack_reaches_the_waveform_and_raises_the_loss(model, clip, dev, make_batch):
    pipeline, batch = Pipeline(model), make_batch([clip], dev[0].texts)
    example = AttackSettings(attack="fgsm").build(pipeline, 0.003)(pipeline, batch)
    assert (example.threat.name, example.failures) == ("relative-audio", [None])
    assert pipeline.loss(example.signal, batch.texts) > pipeline.loss(batch.waveforms, batch.texts)


def test_a_clip_has_the_same_loss_alone_and_beside_a_longer_one(model, clip):
    alone = model.loss(Waveforms.from_clips([clip[:16000]]), ["THE"])
    beside = model.loss(Waveforms.from_clips([clip[:16000], clip]), ["THE", "A"])
    torch.testing.assert_close(beside[0], alone[0], atol=1e-4, rtol=1e-6)


def test_a_moment_of_silence_has_a_finite_gradient(model):
    audio = Waveforms.from_clips([torch.zeros(50, requires_grad=True)])
    assert torch.autograd.grad(model.loss(audio, [""]), audio.samples)[0].isfinite().all()


def test_case_does_not_change_a_target_and_a_digit_is_named(name, model, clip):
    audio = Waveforms.from_clips([clip[:16000]])
    assert model.loss(audio, ["open it"]) == model.loss(audio, ["OPEN IT"])
    if name != WHISPER:  # which can write anything
        with pytest.raises(InputError, match="cannot spell '7'"):
            model.check_target("gate 7")


def test_wav2vec2_refuses_a_target_by_its_own_frame_count():
    model = load_recognizer(WAV2VEC2)
    assert model(Waveforms.from_clips([torch.randn(2000)]))[1].item() == 6
    model.check_text("HELLO", 2000)
    with pytest.raises(InputError, match="needs 6 frames and the audio has 5"):
        model.check_text("HELLO", 1999)


def test_whisper_prefers_the_true_words_and_hears_a_long_recording_whole(dev, clip):
    model, audio = load_recognizer(WHISPER).requires_grad_(False), Waveforms.from_clips([clip])
    assert model.loss(audio, dev[0].texts) < 0.5 * model.loss(audio, dev[1].texts)
    spoken = dev[-7:]
    recording = torch.cat([read_audio(u.path) for u in spoken])
    assert len(recording) > 35 * 16000
    assert (
        error_rates([" ".join(u.texts[0] for u in spoken)], model.transcribe(Waveforms.from_clips([recording])))["wer"]
        < 0.2
    )
    audio = Waveforms.from_clips([recording.requires_grad_()])
    true, shuffled = (" ".join(u.texts[0] for u in order) for order in (spoken, spoken[::-1]))
    (gradient,) = torch.autograd.grad(loss := model.loss(audio, [true]), recording)
    assert all(second.any() for second in gradient.split(16000))
    with torch.no_grad():
        assert loss < 0.5 * model.loss(audio, [shuffled])


@pytest.mark.parametrize("target", ["go home", ""])
def test_whisper_is_driven_to_a_text_and_to_silence(dev, make_batch, target):
    pipeline, batch = Pipeline(load_recognizer(WHISPER)), make_batch([read_audio(dev[0].path)[:24000]], dev[0].texts)
    assert BASIC(pipeline.transcribe(batch.waveforms)[0][0]) not in ("", "go home")
    example = AttackSettings(attack="minimal", target=target, enough_snr=10).build(pipeline, torch.inf)(pipeline, batch)
    ((heard,),) = pipeline.transcribe(Waveforms(as_16_bit(example.audio.samples), batch.lengths))
    assert BASIC(heard) == target


def test_whispers_loss_pass_knows_its_own_words_in_any_style(dev):
    model = load_recognizer(WHISPER).requires_grad_(False)
    audio = Waveforms.from_clips([read_audio(u.path) for u in dev[:4]])
    own = list(map(BASIC, model.transcribe(audio)))
    assert model.assess(audio, own).promising == [True] * 4
    assert model.assess(audio, own[::-1]).promising == [False] * 4


def test_a_bad_target_for_a_hub_model_is_the_only_line_printed(refused, manifest, tmp_path):
    options = "--data", manifest, "--target", "gate 7", "--out", tmp_path / "run"
    assert "cannot spell '7'" in refused("evaluate", "--recognizer", WAV2VEC2, *options)


def test_evaluate_compares_recognisers_of_different_kinds_without_a_separator(mishear, manifest, read_rows, tmp_path):
    options = (
        "--data",
        manifest,
        "--limit",
        1,
        "--eps",
        0,
        0.3,
        "--attack",
        "fgsm",
        "--checks",
        0,
        "--out",
        tmp_path / "run",
    )
    mishear("evaluate", "--recognizer", "ds2-an4", WAV2VEC2, *options)
    rows = read_rows(tmp_path / "run")
    assert [(row["threat"], row["snr_db"] is None) for row in rows] == [
        ("relative-audio", True),
        ("relative-audio", False),
    ] * 2
    said = mishear("transcribe", tmp_path / "run" / rows[3]["audio"], "--recognizer", WAV2VEC2).out
    assert BASIC(said.split("\t")[1]) == BASIC(rows[3]["hypotheses"][0])


@pytest.mark.parametrize(
    ("family", "threat", "eps"), [("Wav2Vec2", "snr", 30), ("Hubert", "linf", 1e-3), ("Wav2Vec2Bert", None, 0.1)]
)
def test_a_ctc_model_trains_adversarially_and_loads_with_from_pretrained(
    mishear, manifest, tmp_path, utterances, family, threat, eps
):
    (start := tmp_path / "start").mkdir()
    save_ctc(family, start)
    options = ["--config", "adversarial", "--recognizer", start, "--data", manifest, "--epochs", 2, "--eps", eps]
    options += ["--adversary.validation_steps", 1, *(["--threat", threat] if threat else [])]
    path = mishear("train", *options, "--out", tmp_path / "run").out.strip()
    before, after = (transformers.AutoModelForCTC.from_pretrained(tmp_path / name) for name in ("start", "run"))
    assert len({(tmp_path / "run" / file).stat().st_mode for file in ("model.safetensors", "config.yaml")}) == 1
    assert 0 < (after.lm_head.weight - before.lm_head.weight).abs().max() < 1e-3
    assert after.config.apply_spec_augment == before.config.apply_spec_augment
    frozen = [name for name in before.state_dict() if "feature_extractor" in name]
    assert all(torch.equal(before.state_dict()[name], after.state_dict()[name]) for name in frozen)
    with (tmp_path / "run" / "metrics.csv").open() as file:
        epochs = list(csv.DictReader(file))
    assert (float(epochs[-1]["eps"]), float(epochs[-1]["attack_failures"])) == (eps, 0)

    clip = utterances[0].path
    theirs = transformers.pipeline("automatic-speech-recognition", str(tmp_path / "run"), device="cpu")
    heard = mishear("transcribe", clip, "--recognizer", path).out.split("\t")[1]
    assert heard.split() == theirs(read_audio(clip).numpy())["text"].split()
    assert mishear("train", *options, "--out", tmp_path / "run", "--resume").out.strip() == path


def test_whisper_is_neither_trained_nor_given_a_language_model(refused, manifest, tmp_path):
    options = "--recognizer", WHISPER, "--data", manifest, "--out", tmp_path / "run"
    assert "only a DeepSpeech2 or a Hugging Face CTC model can" in refused("train", *options)
    assert "for CTC models" in refused("evaluate", *options, "--lm", "words.arpa")


def test_a_model_without_a_trained_output_layer_is_refused(tmp_path):
    save_ctc("Hubert", tmp_path, head="Model")
    with pytest.raises(InputError, match="lacks the weight lm_head"):
        load_recognizer(str(tmp_path))


@pytest.mark.parametrize("flags", [["--recognizer"], ["--recognizer", "ds2-an4", "--separator"]])
def test_a_model_that_cannot_be_downloaded_gets_one_line(refused, dev, flags, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    line = refused("transcribe", dev[0].path, *flags, "someone/some-model")
    assert "cannot download someone/some-model" in line and "give its path" in line
