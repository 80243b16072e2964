"""Defences, channels, and attacks that adapt to them."""

import math

import pytest
import torch

from mishear.attacks.gradients import ChannelPaths
from mishear.attacks.settings import AttackSettings
from mishear.core.signals import Waveforms
from mishear.defenses.catalog import BUILT_IN_CHANNELS, DEFENSES, USUAL_CHANNELS, parse_channels, parse_defenses
from mishear.defenses.voting import vote
from mishear.models.pipeline import Pipeline
from mishear.scoring.distortion import snr_db

KINDS = BUILT_IN_CHANNELS | DEFENSES


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    """They take half a second for each command, and nothing here looks at them."""
    monkeypatch.setattr("mishear.reports.figures.drawing.draw_figures", lambda *_: {})


def tone(hertz):
    return 0.3 * torch.sin(2 * math.pi * hertz * torch.arange(16000) / 16000)


@pytest.mark.parametrize("name", KINDS)
def test_each_treats_a_clip_as_if_alone_and_passes_a_gradient(speech, name):
    clips = [*speech.waveforms.clips()[:2], torch.zeros(3)]
    audio, transform = Waveforms.from_clips(clips), KINDS[name]()
    together = transform(Waveforms(audio.samples.requires_grad_(), audio.lengths))
    assert torch.equal(together.lengths, audio.lengths) == (name not in ("speed", "echo"))
    for clip, changed in zip(clips[:2], together.clips(), strict=False):
        assert torch.equal(changed, transform(Waveforms.from_clips([clip])).samples[0])
        assert not torch.equal(changed, clip)
    (gradient,) = torch.autograd.grad(together.samples.square().sum(), audio.samples)
    assert gradient.isfinite().all() and (gradient[:2] * audio.samples[:2]).sum() > 0


@pytest.mark.parametrize("spec", ["lowpass:3000", "downsample:6000", "mp3:8"])
def test_high_frequencies_go_and_low_ones_stay_in_phase(spec):
    (defense,) = parse_defenses([spec])
    assert snr_db(tone(440), defense.apply(tone(440))) > 15
    assert defense.apply(tone(6500)).norm() < 0.05 * tone(6500).norm()


@pytest.mark.parametrize("rate", [8, 32, 160])
def test_mp3_leaves_a_click_where_it_was(rate):
    click = torch.zeros(4000).index_fill(0, torch.tensor(3000), 0.9)
    assert parse_defenses([f"mp3:{rate}"])[0].apply(click).abs().argmax() == 3000


def test_settings_have_their_units(speech):
    clip = speech.waveforms.clips()[1]
    quantize, coarse, fine = parse_defenses(["quantize:4", "mp3:16", "mp3:64"])
    assert quantize.apply(tone(440)).unique().tolist() == [-0.25, -0.125, 0, 0.125, 0.25]
    assert snr_db(clip, fine.apply(clip)) > snr_db(clip, coarse.apply(clip)) + 3
    assert snr_db(clip, parse_channels(["noise:20"])[0].apply(clip)) == pytest.approx(20, abs=0.1)


def test_a_room_keeps_the_timing_and_rings_for_as_long_as_asked():
    click = torch.zeros(16000).index_fill(0, torch.tensor(1000), 1.0)
    short, long = (room.apply(click) for room in parse_channels(["room:0.2", "room:0.6"]))
    assert abs(int((short.abs() > 0.3 * short.abs().max()).nonzero()[0]) - 1000) <= 2
    assert short[4200:].square().sum() < 1e-4 < 1e-3 < long[4200:].square().sum()


def test_the_attacker_never_gets_the_draws_that_score_it(tiny):
    scored = Pipeline(tiny, defenses=parse_defenses(["smooth"]))
    paths = [scored, *ChannelPaths(draws=3).sampled(scored, 0), *ChannelPaths().each(scored, "judge")]
    assert len({float(path.defenses[0].apply(tone(440)).sum()) for path in paths}) == 5


def test_the_vote_is_word_by_word():
    assert vote(["X B C", "A Y C", "A B Z"]) == "A B C"
    assert vote(["A B C D", "A C D", "A C D E", "Q A C D E", "A C X E"]) == "A C D E"
    assert vote(["", "", "A"]) == ""


def test_adapting_to_a_defence_raises_its_loss_further(trained, speech):
    def attacked(known):
        return AttackSettings(attack="pgd", threat="linf", steps=8, draws=1).build(known, 5e-4)(known, speech).audio

    naive = attacked(trained)
    for name in DEFENSES.keys() - {"smooth"}:  # whose draws would decide at this budget; the next test has it
        defended = Pipeline(trained.recognizer, defenses=parse_defenses([name]))
        assert defended.loss(attacked(defended), speech.texts).sum() > defended.loss(naive, speech.texts).sum(), name


def test_the_adaptive_attack_beats_the_naive_one_and_the_file_gives_its_text(
    mishear, manifest, tmp_path, read_rows, read_summary
):
    options = "--recognizer", "ds2-an4", "--defense", "smooth:10"
    attack = "--threat", "snr", "--eps", 20, "--attack", "pgd", "--steps", 8, "--draws", 2, "--checks", 0
    printed = mishear("evaluate", *options, *attack, "--data", manifest, "--save-audio", "--out", tmp_path / "run").out
    (cell,) = read_summary(tmp_path / "run")
    assert float(cell["wer"]) > float(cell["naive_wer"])
    assert "naive attack" in printed
    rows = read_rows(tmp_path / "run")
    lines = mishear("transcribe", *(tmp_path / "run" / row["audio"] for row in rows), *options).out.splitlines()
    assert [line.split("\t")[1] for line in lines] == [row["hypotheses"][0] for row in rows]


def test_defences_stack_however_they_are_given(mishear, manifest, tmp_path, read_rows):
    options = (
        "--defense",
        "lowpass",
        "mp3:64",
        "--data",
        manifest,
        "--defense",
        "quantize:12",
        "--eps",
        0,
        "--save-audio",
    )
    mishear("evaluate", "--recognizer", "ds2-an4", *options, "--out", tmp_path / "run")
    mishear("evaluate", "--config", tmp_path / "run" / "config.yaml", "--out", tmp_path / "again")
    assert read_rows(tmp_path / "again")[0]["defenses"] == ["lowpass:4000", "mp3:64", "quantize:12"]
    mishear("transfer", tmp_path / "run", "--out", tmp_path / "rescored")
    assert read_rows(tmp_path / "rescored")[0]["defenses"] == read_rows(tmp_path / "run")[0]["defenses"]


def test_an_attack_survives_the_channel_that_it_was_optimised_through(mishear, manifest, tmp_path, read_summary):
    options = "--recognizer", "ds2-an4", "--data", manifest, "--target", "GO", "--threat", "linf", "--eps", 0.01
    options += "--attack", "adam", "--steps", 100, "--limit", 1, "--checks", 0, "--save-audio"
    mishear("evaluate", *options, "--out", tmp_path / "plain")
    mishear("transfer", tmp_path / "plain", "--survive", "--out", tmp_path / "rescored")
    mishear("evaluate", *options, "--through", "downsample", "--out", tmp_path / "robust")
    (plain,), (robust,) = read_summary(tmp_path / "rescored"), read_summary(tmp_path / "robust")
    key = "target_hit_rate_after_downsample:8000"
    assert float(plain[key]) < float(robust[key]) == float(robust["target_hit_rate"])
    assert all(plain[f"wer_after_{channel}"] for channel in parse_channels(USUAL_CHANNELS))
