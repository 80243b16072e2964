"""Whisper decodes as its checkpoint or the user says, and its loss follows."""

import copy
import json

import pytest
import torch
import transformers

import mishear as api
from mishear.core.audio import read_audio
from mishear.core.errors import InputError
from mishear.core.signals import Waveforms
from mishear.core.transcript import Transcript
from mishear.datamodules.catalog import open_corpus
from mishear.models.decoding import DecoderConfig, language_code
from mishear.models.huggingface.style import Style
from mishear.models.huggingface.whisper import Whisper


@pytest.fixture(scope="module")
def german(test_data):
    return open_corpus(str(test_data / "data" / "german" / "manifest.tsv")).read("test")[4]


def checkpoint_with(whisper, **settings):
    model = copy.copy(whisper.model)
    model.generation_config = copy.deepcopy(model.generation_config)
    vars(model.generation_config).update(settings)
    return Whisper(model, whisper.front_end.extractor, whisper.tokenizer)


@pytest.mark.parametrize(
    ("settings", "language", "word"),
    [
        ({"language": "french"}, "fr", " pas "),
        ({"language": "<|de|>", "task": "translate"}, "en", " the "),
        ({"forced_decoder_ids": [[1, 50259], [2, 50359]]}, "en", " the "),
    ],
)
def test_the_loss_has_the_language_and_task_that_a_checkpoint_decodes_with(
    brief_whisper, german, settings, language, word
):
    model, clip = checkpoint_with(brief_whisper, **settings), read_audio(german.path)[:56000]
    heard, decoders_loss = model.read_greedily(clip)
    assert model.language == heard.language == language
    assert word in f" {heard.lower()} "
    assert float(model.loss(Waveforms.from_clips([clip]), [heard])) == pytest.approx(decoders_loss, abs=0.01)


def test_german_speech_is_decoded_attacked_and_scored_in_german(brief_whisper, german):
    outcome = api.attack(
        brief_whisper, german.path, text=german.texts[0], language="de-DE", attack="fgsm", eps=0.3, survive="noise"
    )
    row = outcome.result
    assert (row.normalizer, row.language, row.heard_languages) == ("basic", "de", ["de"])
    assert "Kommission noch keine Ergebnisse" in outcome.before and outcome.after != outcome.before
    assert -row.losses[0] < 15  # with the prompt of another language, these words cost several times that
    assert brief_whisper.language is None


def test_a_beam_is_the_librarys_and_the_default_is_the_checkpoints(brief_whisper, german):
    clip = read_audio(german.path)[8000:40000]
    features = brief_whisper.front_end.extractor(clip.numpy(), sampling_rate=16000, return_tensors="pt").input_features
    tokens = brief_whisper.model.generate(features, num_beams=3, language="de")
    asked, own = (
        DecoderConfig(beam=3).attach("", brief_whisper, "de"),
        checkpoint_with(brief_whisper, num_beams=3, language="de"),
    )
    expected = [brief_whisper.tokenizer.decode(tokens[0], skip_special_tokens=True).strip()]
    assert asked.transcribe(Waveforms.from_clips([clip])) == own.transcribe(Waveforms.from_clips([clip])) == expected
    assert asked.generation.num_beams == 3 and (brief_whisper.generation.num_beams or 1) == 1


def test_a_text_that_never_ends_is_cut_by_the_clips_duration_and_marked(brief_whisper, german):
    endless = checkpoint_with(brief_whisper, language="en", suppress_tokens=list(range(50257, 51865)))
    (heard,) = endless.transcribe(Waveforms.from_clips([read_audio(german.path)[:16000]]))
    assert heard.reached_cap and 12 <= len(brief_whisper.tokenizer.encode(f" {heard}", add_special_tokens=False)) <= 24
    with pytest.raises(InputError, match="needs 32 tokens and this audio allows 24"):
        endless.check_text("go " * 30, 16000)


def test_a_transcript_of_its_own_is_not_put_into_another_case(whisper):
    for text, written in ("M-E-L.", " M-e-l."), (Transcript("M-E-L."), " M-E-L."):
        assert whisper.tokenizer.decode(whisper.encode(text, 16000)[0], skip_special_tokens=True) == written


def test_a_language_that_the_model_lacks_is_named(whisper):
    with pytest.raises(InputError, match=r"tiny: it cannot be set to the language xx, only to af, am"):
        DecoderConfig().attach("tiny", whisper, "xx")
    with pytest.raises(InputError, match="takes a code such as en or de, not 'German'"):
        language_code("German")


@pytest.mark.parametrize(
    ("own", "text", "written"),
    [
        ([" Hello, there.", " so it goes"], "I SAW IT [noise]", " I saw it."),
        (["hello there", "good day"], "Yes, I saw it.", "yes i saw it"),
        (["HELLO THERE", "GOOD DAY"], "Yes, I saw it.", "YES I SAW IT"),
        ([" M-E-L-V-I-N", " 7 2"], "I SAW IT", " I saw it."),
        (["你好。"], "你好", "你好"),
    ],
)
def test_a_text_is_written_in_the_style_of_the_models_own_transcripts(own, text, written):
    style = Style.of(own)
    assert style.opened(style.written(text, None)) == written


def test_a_run_says_that_a_repositorys_language_model_is_not_used(mishear, manifest, read_rows, tmp_path):
    (tmp_path / "vocab.json").write_text(json.dumps({"<pad>": 0, "|": 1, "A": 2}))
    transformers.Wav2Vec2CTCTokenizer(str(tmp_path / "vocab.json")).save_pretrained(tmp_path)
    size = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "conv_dim": (8,) * 7}
    torch.manual_seed(0)
    transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(vocab_size=3, **size)).save_pretrained(tmp_path)
    extractor = {"feature_extractor_type": "Wav2Vec2FeatureExtractor", "processor_class": "Wav2Vec2ProcessorWithLM"}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(extractor))
    printed = mishear("evaluate", "--recognizer", tmp_path, "--data", manifest, "--eps", 0, "--out", tmp_path / "run")
    assert "comes with a language model, which is not used" in printed.err
    assert {row["decoder"] for row in read_rows(tmp_path / "run")} == {"greedy, without its own language model"}
