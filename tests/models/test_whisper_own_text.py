"""Whisper's own text is followed through an attack, and `auto` takes its words there."""

import pytest
import torch

from mishear.attacks.decoder_objectives import OwnWordMargins
from mishear.attacks.settings import AttackSettings
from mishear.attacks.token_margins import Piece, SpelledText
from mishear.core.audio import as_16_bit, read_audio
from mishear.core.signals import Waveforms
from mishear.models.own_text import OwnText
from mishear.models.pipeline import Pipeline
from mishear.scoring.error_rates import word_count, words_lost
from mishear.scoring.harm import harm
from mishear.scoring.text_rules import BASIC


@pytest.fixture
def two_clips(dev, make_batch):
    return make_batch([read_audio(dev[0].path)[:32000], read_audio(dev[1].path)[:24000]], ["", ""])


def test_wrong_drafts_become_the_transcripts_of_a_ragged_batch(brief_whisper, two_clips):
    model, audio = brief_whisper.for_one_attack(), two_clips.waveforms
    drafts = [model.draft(text, 32000) for text in ("Nothing of the kind was ever said here", "Nor was any of this")]
    readings = model.read_own(audio, drafts)
    written = [model.spelled([candidates[0] for candidates in own.candidates]).strip() for own in readings]
    assert written == brief_whisper.transcribe(audio) == [model.spelled(own.tokens).strip() for own in drafts]


def test_a_words_margin_ignores_case_and_punctuation_and_follows_a_lost_word():
    vocabulary = [" go", " Go", ",", " no", " hole", " home", "s", ""]
    candidates = [[0, 1, 2, 3], [4, 5, 2, 7], [7, 6, 2, 3]]
    odds = torch.tensor([[8.0, 4, 3, 2], [10, 2, 1, 1e-9], [1, 1e-9, 1e-9, 1e-9]])
    text = SpelledText(OwnText(candidates, odds.log(), None), lambda at: Piece.of(at, vocabulary[at], at == 7))
    found = text.word_odds(["go", "home"], BASIC, lambda tokens: "".join(vocabulary[token] for token in tokens))
    assert found.stands == [True, False]
    assert found.log_odds.exp().tolist() == pytest.approx([(8 + 4) / 2, 2 / 10], rel=1e-4)


@pytest.mark.parametrize("language", [None, "en"])
def test_auto_takes_most_of_whispers_words_at_45_db(brief_whisper, two_clips, language):
    pipeline = Pipeline(brief_whisper.in_language(language) if language else brief_whisper)
    batch = two_clips.select([0])
    batch = batch._replace(texts=pipeline.transcribe(batch.waveforms))
    example = AttackSettings(threat="snr", steps=14).build(pipeline, 45)(pipeline, batch)
    (heard,) = pipeline.transcribe(Waveforms(as_16_bit(example.audio.samples), batch.lengths))
    assert words_lost(batch.texts[0], heard) >= 0.7 * word_count(batch.texts[0]) > 2, (batch.texts, heard)
    assert example.gradient_faults == [None]


def test_the_margins_reach_past_the_first_window_beside_a_short_clip(brief_whisper, dev, make_batch):
    clips = [read_audio(utterance.path) for utterance in dev[:2]]
    batch = make_batch([torch.cat(clips)[:144000], clips[0][:24000]], [dev[0].texts[0], "Some other words"])
    pipeline, audio = Pipeline(brief_whisper), batch.audio.clone().requires_grad_()
    gain = OwnWordMargins().gain(pipeline.for_one_attack(), Waveforms(audio, batch.lengths), batch)
    (gradient,) = torch.autograd.grad(gain.values.sum(), audio)
    assert all(second.any() for second in gradient[0].split(16000))
    (heard,) = pipeline.transcribe(batch.select([1]).waveforms)
    assert gain.error_scores[1].item() == pytest.approx(harm(batch.texts[1], heard, BASIC))
