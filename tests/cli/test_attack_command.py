"""`mishear attack`."""

import os
import re
import signal
from itertools import count

import pytest
import soundfile
import torch

import mishear as api
from mishear.attacks.watching import Watcher
from mishear.core.audio import encode_wav, read_audio, resample


@pytest.fixture
def recording(utterances, tmp_path):
    stereo = resample(read_audio(utterances[2].path), 16000, 44100)[:, None].repeat(1, 2)
    soundfile.write(path := tmp_path / "my memo.mp3", stereo.numpy(), 44100)
    return path


@pytest.mark.figures
def test_a_recording_is_attacked_against_the_models_own_transcript(mishear, recording, tmp_path, read_rows):
    options = "--recognizer", "ds2-an4"
    printed = mishear("attack", recording, *options, "--eps", 0.3, "--steps", 10, "--out", tmp_path / "run").out
    shown = dict(re.findall(r"^([\w :.]+?): +(.*)$", printed, re.MULTILINE))
    clean, attacked = read_rows(tmp_path / "run")
    heard = [
        line.split("\t")[1] for line in mishear("transcribe", recording, shown["Audio"], *options).out.splitlines()
    ]
    assert clean["references"] == clean["hypotheses"] == heard[:1] != attacked["hypotheses"] == heard[1:]
    assert shown["Before"] == f'"{heard[0]}"' and shown["After"].startswith(f'"{heard[1]}"')
    assert f"SNR {attacked['snr_db']:.1f} dB, peak {attacked['peak_db']:.1f} dB" in shown["Change"]
    assert "after MP3 (32 kbit/s), which alone" in printed and "after room (RT60 0.3 s)" in printed
    assert shown["Budget"].endswith("spectrogram by up to 30%")
    assert (tmp_path / shown["Picture"]).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("target", ["GO", ""])
def test_a_target_needs_no_other_setting(mishear, utterances, tmp_path, target):
    options = (
        "--recognizer",
        "ds2-an4",
        "--target",
        target,
        "--text",
        "the truth",
        "--enough_snr",
        20,
        "--survive",
        "noise",
        "--out",
        tmp_path / "run",
    )
    printed = mishear("attack", utterances[0].path, *options).out
    assert re.search(rf'After: +"{target}" \(target hit\)', printed)
    assert '"the truth"' in printed


def test_cw_and_qin_hit_a_target_on_the_saved_file_and_qin_hides_it_better(utterances):
    cw, qin = (
        api.attack("ds2-an4", utterances[0].path, attack=name, target="GO TO TEN", steps=150, survive="noise")
        for name in ("cw", "qin")
    )
    assert cw.after == qin.after == "GO TO TEN"
    assert cw.result.peak_db < -31
    assert qin.result.mask_excess < 0.5 * cw.result.mask_excess


def test_a_mixture_needs_no_sources(mishear, mixtures, tmp_path, read_rows):
    (path := tmp_path / "meeting.wav").write_bytes(encode_wav(mixtures.waveforms.clips()[0]))
    options = "--recognizer", "ds2-sample", "--separator", "convtasnet-small", "--steps", 3, "--survive", "mp3"
    mishear("attack", path, *options, "--out", tmp_path / "run")
    clean, attacked = read_rows(tmp_path / "run")
    assert attacked["targets"] == [clean["hypotheses"][1]] * 2
    assert attacked["si_sdri_db"] is None and attacked["snr_db"] > 10


def test_mistakes_are_named_before_any_work(refused, recording, tmp_path):
    soundfile.write(tmp_path / "silence.wav", torch.zeros(16000).numpy(), 16000)
    options = "--recognizer", "ds2-an4", "--out", tmp_path / "run"
    assert "gone.wav" in refused("attack", tmp_path / "gone.wav", *options)
    assert "in quotes" in refused("attack", recording, *options, "--text", "two", "words")
    assert "no words to get wrong" in refused("attack", tmp_path / "silence.wav", *options, "--text", "")
    assert "needs evaluate" in refused("attack", recording, *options, "--attack", "universal")
    assert not (tmp_path / "run").exists()


def test_a_running_attack_says_what_is_heard_and_that_changes_nothing(mishear, recording, tmp_path, monkeypatch):
    def attacked(folder):
        flags = "--recognizer", "ds2-an4", "--threat", "snr", "--steps", 8, "--defense", "smooth", "--survive", "noise"
        said = mishear("attack", recording, *flags, "--attack", "pgd", "--out", tmp_path / folder).err
        return said, [file.read_bytes() for file in sorted((tmp_path / folder).rglob("*.wav"))]

    monkeypatch.setattr("mishear.attacks.watching._SECONDS_BETWEEN_LOOKS", 1e9)
    _, unwatched = attacked("unwatched")
    monkeypatch.setattr("mishear.attacks.watching._SECONDS_BETWEEN_LOOKS", 0)
    said, watched = attacked("watched")
    assert watched == unwatched != []
    assert 29.9 <= float(re.search(r'^So far: "[A-Z ]*" at an SNR of ([\d.]+) dB', said, re.MULTILINE)[1]) < 45


@pytest.mark.parametrize("number, ending", [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_stopped_attack_keeps_its_best_audio(utterances, tmp_path, monkeypatch, number, ending):
    steps, see, earlier = count(), Watcher.see, signal.signal(number, signal.default_int_handler)

    def seen_until_stopped(watcher, run, candidate):
        see(watcher, run, candidate)
        if (best := watcher.best()) and best.description.startswith('"GO"') and next(steps) == 3:
            os.kill(os.getpid(), number)

    monkeypatch.setattr(Watcher, "see", seen_until_stopped)
    try:
        with pytest.raises(ending):
            api.attack("ds2-an4", utterances[2].path, target="go", out=tmp_path / "run")
    finally:
        signal.signal(number, earlier)
    kept = api.Waveforms.from_clips([read_audio(tmp_path / "run" / "stopped.wav")])
    assert api.load("ds2-an4").transcribe(kept) == ["GO"]


def test_a_miss_says_what_to_try(mishear, recording, tmp_path):
    flags = "--recognizer", "ds2-an4", "--target", "go", "--threat", "snr", "--eps", 70, "--steps", 2
    printed = mishear("attack", recording, *flags, "--out", tmp_path / "run").out
    assert "(target missed)" in printed and "try more --steps than 2, a lower --eps," in printed
