"""One perturbation, fitted on one set and scored on another."""

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file

import mishear as api
from mishear.attacks import PGD, Adam, Auto, CarliniWagner, Minimal, Noise, Universal
from mishear.attacks.fitting import FreshBatches
from mishear.core.audio import read_audio
from mishear.core.errors import InputError
from mishear.core.signals import Waveforms

ROOM = 10_240  # the samples of a prefix


@pytest.mark.parametrize(("threat", "eps"), [("linf", 0.004), ("relative-spectrogram", 0.8)])
def test_a_universal_perturbation_beats_noise_on_speech_that_it_never_met(tmp_path, threat, eps):
    options = {"threat": threat, "eps": eps, "limit": 8, "checks": 0, "save_audio": True}
    fitted = api.evaluate(
        "ds2-sample", "sample", attack="universal", steps=20, out=tmp_path, loader={"batch_size": 4}, **options
    )
    assert fitted.cells[0].wer > api.evaluate("ds2-sample", "sample", attack="noise", **options).cells[0].wer + 0.1
    pattern = load_file(tmp_path / "patterns" / "ds2-sample" / f"eps-{eps}.safetensors")["pattern"]
    for row in fitted.results if threat == "linf" else ():
        change = read_audio(tmp_path / row.audio) - read_audio(tmp_path / row.clean_audio)
        torch.testing.assert_close(change, eps * pattern.tile(9)[: len(change)], atol=2e-5, rtol=0)


def test_a_stopped_fit_goes_on_to_the_same_pattern(manifest, an4, tmp_path, monkeypatch):
    taken, gradient = [], FreshBatches.gradient

    def stopping_once(self, pattern, step):
        taken.append(step)
        if len(taken) == 11:
            raise KeyboardInterrupt
        return gradient(self, pattern, step)

    def fit(out, **more):
        options = {"attack": "universal", "threat": "linf", "eps": 0.004, "steps": 12, "limit": 1, "checks": 0}
        api.evaluate("ds2-an4", an4, fit_data=manifest, loader={"batch_size": 1}, out=out, **options, **more)
        (file,) = (out / "patterns" / "ds2-an4").iterdir()
        return load_file(file)["pattern"]

    whole = fit(tmp_path / "whole")
    monkeypatch.setattr(FreshBatches, "gradient", stopping_once)
    with pytest.raises((KeyboardInterrupt, SystemExit)):
        fit(tmp_path / "stopped")
    assert torch.equal(fit(tmp_path / "stopped", resume=True), whole)
    assert taken == [*range(11), 10, 11]


def test_a_prefix_is_one_sound_before_every_clip_and_is_measured_against_silence(mishear, read_rows, an4, tmp_path):
    run = tmp_path / "run"
    command = ["evaluate", "--recognizer", "ds2-an4", "--data", an4, "--split", "validation", "--limit", 3]
    command += ["--attack", "universal", "--threat", "prefix", "--target", "yes", "--steps", 6, "--survive", "noise"]
    mishear(*command, "--save_audio", "--out", run)
    prefix, rows = soundfile.read(run / "patterns" / "ds2-an4" / "eps-0.02.wav")[0], read_rows(run)
    assert len(prefix) == ROOM and 0.019 < np.abs(prefix).max() <= 0.02
    clean = {row["id"]: soundfile.read(run / row["audio"])[0] for row in rows if row["eps"] == 0}
    assert len(rows) == 2 * len(clean) == 6
    for row in (row for row in rows if row["eps"]):
        clip = clean[row["id"]]
        assert np.array_equal(soundfile.read(run / row["audio"])[0], np.concatenate([prefix, clip]))
        assert np.array_equal(soundfile.read(run / row["clean_audio"])[0], np.pad(clip, (ROOM, 0)))
        assert row["snr_db"] == pytest.approx(10 * np.log10(len(clip) * clip.var() / np.sum(prefix**2)), abs=0.1)
        assert row["peak_change"] == np.abs(prefix).max() and row["above_mask"] > 0.9
    assert "audio/flac" in (run / "report.html").read_text()

    mishear("transfer", run, "--out", tmp_path / "again")
    before, after = (
        {(row["id"], row["eps"]): (row["hypotheses"], row["snr_db"]) for row in own}
        for own in (rows, read_rows(tmp_path / "again"))
    )
    assert after == before


def test_a_fitted_prefix_beats_noise_on_speech_that_it_never_met(trained, speech):
    clip, fitting = speech.audio[2:, : speech.lengths[2]], [speech.select([0])]
    attacks = Universal(threat="prefix", steps=40, fitting=fitting), Noise(threat="prefix", seed=0)
    fitted, noise = (Waveforms.from_clips(attack(trained, clip, speech.texts[2:])) for attack in attacks)
    assert trained.transcribe(noise) == speech.texts[2:] != trained.transcribe(fitted)


@pytest.mark.parametrize("kind", [PGD, Adam])
def test_a_prefix_for_each_clip_leaves_the_clip_itself_alone(trained, speech, kind):
    audio, texts = speech.audio[[0, 2]], [speech.texts[row] for row in (0, 2)]
    lengths = speech.lengths[[0, 2]]
    changed = kind(threat="prefix", steps=4, seed=0)(trained, audio, texts, lengths)
    assert torch.equal(changed[:, ROOM:], audio) and (changed[:, :ROOM].abs().amax(dim=1) == 0.02).all()
    assert torch.equal(kind(threat="prefix", eps=0)(trained, audio, texts, lengths), audio)


@pytest.mark.parametrize(("kind", "least_snr"), [(Minimal, 29), (CarliniWagner, 20)])
def test_a_quiet_prefix_puts_a_word_before_the_clips_own(trained, speech, kind, least_snr):
    clip, ((said,), *_) = speech.audio[:1, : speech.lengths[0]], speech.texts
    changed = kind(threat="prefix", steps=40, target=f"YES {said}", seed=0)(trained, clip, [said])
    assert trained.transcribe(Waveforms.from_clips(changed)) == [(f"YES {said}",)]
    assert 20 * (clip.norm() / changed[0, :ROOM].norm()).log10() > least_snr


def test_auto_judges_a_prefix_by_the_whole_clip(trained, speech, monkeypatch):
    judged, transcribe = set(), trained.transcribe
    monkeypatch.setattr(
        type(trained), "transcribe", lambda _, audio, *more: judged.update(audio.lengths.tolist()) or transcribe(audio)
    )
    Auto(threat="prefix", steps=3, seed=0)(trained, speech.audio[:1], speech.texts[:1], speech.lengths[:1])
    assert judged == {int(speech.lengths[0]) + ROOM}


def test_a_prefix_is_refused_on_a_chain(chain, mixtures):
    with pytest.raises(InputError, match="prefix is for a single recogniser"):
        PGD(threat="prefix")(chain, mixtures.audio, mixtures.texts, mixtures.lengths)
