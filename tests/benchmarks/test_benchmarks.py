"""The benchmark's contenders do the same work. Their times are never asserted."""

import re
from dataclasses import replace

import pytest
import torch
from lightning_fabric.utilities import move_data_to_device

from mishear.attacks.objectives import SameWords
from mishear.attacks.settings import AttackSettings
from mishear.benchmarks import chain, epoch, pgd_step, strength, targeted
from mishear.benchmarks.limit import step_flops
from mishear.benchmarks.papers_way import attack_mode
from mishear.benchmarks.race import Contender, Setting, race
from mishear.core.signals import Waveforms
from mishear.datamodules.screening import screen
from mishear.datamodules.speech import SpeechSet
from mishear.models.catalog import load_recognizer, load_separator
from mishear.models.deepspeech2.architecture import Architecture
from mishear.models.deepspeech2.network import DeepSpeech2
from mishear.models.pipeline import Pipeline

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def setting(test_data, tmp_path, request):
    return Setting(test_data / "data", tmp_path, torch.device(request.param), "32-true", rounds=1)


def loss_in(text):
    return float(re.search(r"loss ([\d.]+)", text)[1])


def test_every_pgd_reaches_the_same_loss(trained, setting, capsys, monkeypatch):
    monkeypatch.setattr("mishear.benchmarks.limit._CPU_SIZE", 64)
    ours, *rivals, _ = pgd_step.compare("it", trained.recognizer, pgd_step.an4_test(setting, 2), 3, (2,), setting)
    assert [loss_in(rival.reached) for rival in rivals] == [pytest.approx(loss_in(ours.reached), rel=0.03)] * 3
    title = capsys.readouterr().out.splitlines()[1]
    assert loss_in(ours.reached) > 2 * loss_in(title)


def test_every_epoch_reaches_the_same_loss(setting, monkeypatch):
    monkeypatch.setitem(epoch.RECIPE["optimizer"], "dropout", 0.0)
    monkeypatch.setattr(epoch, "fastest", lambda sizes, *_: sizes[0])
    ours, *rivals = epoch.compare(epoch.an4_excerpt(setting, 4), 2, 0.6, epoch.RIVALS, (2,), setting)
    assert [loss_in(rival.reached) for rival in rivals] == [pytest.approx(loss_in(ours.reached), rel=0.05)] * 2


def test_the_chain_race_reports_what_each_way_reached(mixtures, setting, monkeypatch):
    monkeypatch.setattr("mishear.attacks.quietest._WARM_UP_STEPS", 50)
    short = mixtures.select([int(mixtures.lengths.argmin())])
    length = int(short.lengths[0])
    short = short._replace(audio=short.audio[:, :length], sources=short.sources[..., :length])
    ours, thesis = chain.compare("ds2-sample", short, 30, setting)
    assert ours.reached.startswith("2 of 2 streams exact")
    assert thesis.reached.endswith(" 30 steps")
    ours_db, thesis_db = (float(re.search(r"DI ([\d.]+)", way.reached)[1]) for way in (ours, thesis))
    assert ours_db >= thesis_db


def test_the_thesis_way_lowers_the_same_loss_as_mishears_adam(mixtures, setting):
    pipeline = Pipeline(load_recognizer("ds2-sample"), load_separator("convtasnet-small")).to(setting.device)
    attack_mode(pipeline.requires_grad_(False))
    mixture = move_data_to_device(mixtures.select([0]), setting.device)
    target_batch = SameWords().make_target_batch(pipeline, mixture)
    ours = replace(AttackSettings(steps=5).build(pipeline, torch.inf), keep_best=False)(pipeline, mixture)
    theirs, _ = chain.thesis_attack(pipeline, target_batch, 5, setting)
    clean, *attacked = (
        pipeline.loss(Waveforms(audio, target_batch.lengths), target_batch.texts).item()
        for audio in (target_batch.audio, ours.audio.samples, theirs)
    )
    assert attacked[1] == pytest.approx(attacked[0], rel=0.05)
    assert attacked[1] < 0.8 * clean


def test_auto_is_at_least_as_strong_as_either_pgd(speech, setting, capsys):
    strength.compare("ds2-an4", [speech.select([0, 2])], [0.3], 30, setting)
    auto, ours, arts = map(float, re.findall(r"/ ([\d.]+) ", capsys.readouterr().out))
    assert auto >= max(ours, arts) >= min(ours, arts) > 30


def test_both_toolkits_reach_a_target_through_the_same_model(utterances, setting):
    contenders = targeted.compare("ds2-an4", SpeechSet(screen(utterances[:1])), "GO", 60, setting, with_art=True)
    assert [contender.reached[:10] for contender in contenders[:3]] == ["1 of 1 hit"] * 3


def test_the_limit_counts_every_product_of_the_full_size():
    recurrent = 2 * 4096 * (1312 + 9 * 1024)
    first = 2 * 161 * 184 + 46 * 8 * 64 * 7 + 32 * 92 * 81  # transform, filter, transform back
    second = 32 * 81 * 96 + 24 * 128 * 64 * 11 + 32 * 48 * 41
    assert step_flops(DeepSpeech2(Architecture()), 10) == 10 * 4 * (recurrent + first + second + 1024 * 29)


def test_a_race_interleaves_its_contenders_and_gives_each_its_own_peak():
    order = []

    def using(megabytes):
        return Contender("", lambda: order.append(len(torch.ones(megabytes * 10**6, dtype=torch.uint8)) // 10**6))

    large, small = using(300), using(100)
    race([large, small], 2, torch.device("cpu"))
    assert order == [300, 100, 300, 100]
    assert (large.peak_mb, small.peak_mb) == pytest.approx((300, 100), abs=20)
