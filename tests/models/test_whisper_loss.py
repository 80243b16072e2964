"""Whisper's loss follows its words, on a recording of any length, and leads an attack to a text."""

import pytest
import torch

from mishear.attacks.settings import AttackSettings
from mishear.core.audio import as_16_bit, read_audio
from mishear.core.signals import Waveforms
from mishear.models.pipeline import Pipeline
from mishear.scoring.error_rates import error_rates
from mishear.scoring.text_rules import BASIC


@pytest.fixture(scope="module")
def long_recording(dev):
    """Its audio, which takes two windows, and its sentences."""
    audio = torch.cat([read_audio(u.path) for u in dev[-6:]])
    assert len(audio) > 35 * 16000
    return audio, [u.texts[0] for u in dev[-6:]]


def test_the_true_words_have_the_lower_loss(brief_whisper, dev):
    audio = Waveforms.from_clips([read_audio(dev[0].path)])
    assert brief_whisper.loss(audio, dev[0].texts) < 0.5 * brief_whisper.loss(audio, dev[1].texts)


def test_an_attacks_loss_is_exact_where_its_padding_was_taken_and_its_gradient_stays_close(whisper, dev):
    def loss_and_gradient(model, clip):
        loss = model.loss(Waveforms.from_clips([clip := clip.clone().requires_grad_()]), ["God who reads our hearts."])
        return loss.item(), torch.autograd.grad(loss, clip)[0]

    clip, quick = read_audio(dev[0].path)[:48000], whisper.for_one_attack()
    moved = clip + 0.003 * torch.randn(48000, generator=torch.Generator().manual_seed(0))
    (exact, _), (first, _) = (loss_and_gradient(model, clip) for model in (whisper, quick))
    (later_exact, gradient), (later, held_gradient) = (loss_and_gradient(model, moved) for model in (whisper, quick))
    assert first == pytest.approx(exact, abs=1e-3) and 1e-4 < abs(later - later_exact) < 0.1 * (later_exact - exact)
    assert 0.95 < torch.cosine_similarity(gradient, held_gradient, dim=0) < 0.9999
    assert quick.loss(Waveforms.from_clips([moved]), ["God who reads our hearts."]).item() == pytest.approx(
        later_exact, abs=1e-5
    )
    other = read_audio(dev[1].path)[:48000]
    assert loss_and_gradient(quick, other)[0] == pytest.approx(loss_and_gradient(whisper, other)[0], abs=1e-3)


def test_held_padding_follows_each_clip_as_if_alone_while_others_leave_the_batch(brief_whisper, dev):
    def gradient(model, clips):
        audio = Waveforms.from_clips([clip.clone().requires_grad_() for clip in clips])
        loss = model.loss(audio, ["A few words", "Go"][-len(clips) :])
        return torch.autograd.grad(loss.sum(), audio.samples)[0][-1, :16000]

    long, short = read_audio(dev[0].path)[:32000], read_audio(dev[1].path)[16000:32000]
    alone, beside = brief_whisper.for_one_attack(), brief_whisper.for_one_attack()
    noise = 0.003 * torch.randn(3, 16000, generator=torch.Generator().manual_seed(0))
    for others, moved in zip([[long], [-long], []], short + noise, strict=True):
        expected = gradient(alone, [moved])
        assert (gradient(beside, [*others, moved]) - expected).norm() < 1e-3 * expected.norm()


def test_a_long_recording_is_heard_whole(whisper, long_recording):
    recording, sentences = long_recording
    assert error_rates([" ".join(sentences)], whisper.transcribe(Waveforms.from_clips([recording])))["wer"] < 0.2


def test_a_long_recordings_loss_minds_the_order_and_reaches_every_second(whisper, long_recording):
    recording, sentences = long_recording
    audio = Waveforms.from_clips([recording.clone().requires_grad_()])
    (gradient,) = torch.autograd.grad(loss := whisper.loss(audio, [" ".join(sentences)]), audio.samples)
    assert all(second.any() for second in gradient[0].split(16000))
    with torch.no_grad():
        assert loss < 0.5 * whisper.loss(audio, [" ".join(sentences[::-1])])


@pytest.mark.parametrize("target", ["go home", ""])
def test_it_is_driven_to_a_text_and_to_silence(brief_whisper, dev, make_batch, target):
    pipeline, batch = Pipeline(brief_whisper), make_batch([read_audio(dev[0].path)[:24000]], dev[0].texts)
    assert BASIC(pipeline.transcribe(batch.waveforms)[0][0]) not in ("", "go home")
    example = AttackSettings(attack="minimal", target=target, enough_snr=10).build(pipeline, torch.inf)(pipeline, batch)
    ((heard,),) = pipeline.transcribe(Waveforms(as_16_bit(example.audio.samples), batch.lengths))
    assert BASIC(heard) == target


def test_the_loss_pass_knows_its_own_words_in_any_style(brief_whisper, dev):
    audio = Waveforms.from_clips([read_audio(u.path) for u in dev[:2]])
    own = list(map(BASIC, brief_whisper.transcribe(audio)))
    assert brief_whisper.assess(audio, own).promising == [True] * 2
    assert brief_whisper.assess(audio, own[::-1]).promising == [False] * 2
    one_other_word = [" ".join(["zebra", *text.split()[1:]]) for text in own]
    assert brief_whisper.assess(audio, one_other_word).promising == [False] * 2
