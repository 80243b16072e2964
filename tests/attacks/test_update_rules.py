"""Each rule on a problem whose optimum is known."""

import math

import pytest
import torch

from mishear.attacks import Universal
from mishear.attacks.rules.apgd import ApgdRule, checkpoints
from mishear.attacks.rules.base import Iterate, Run
from mishear.attacks.settings import AttackSettings
from mishear.attacks.threats import Linf
from mishear.core.signals import Waveforms
from mishear.models.pipeline import Pipeline
from mishear.models.recognizer import Assessment, Recognizer
from mishear.scoring.masking import Masking


class Toy(Recognizer):
    """It says YES where its loss is under `level`."""

    def __init__(self, function, level=-math.inf):
        super().__init__()
        self.function, self.level = function, level

    def loss(self, audio, texts):
        return self.function(audio.samples)

    def assess(self, audio, texts):
        return Assessment(loss := self.loss(audio, texts), (loss < self.level).tolist())

    def transcribe(self, audio):
        return ["YES" if loss < self.level else "NO" for loss in self.function(audio.samples)]


@pytest.fixture
def change(make_batch):
    def run(model, clip, eps, **settings):
        pipeline, batch = Pipeline(model), make_batch([clip], ["NO"])
        if settings["attack"] == "universal":
            settings["attack"] = Universal(fitting=[batch])
        return AttackSettings(**settings).build(pipeline, eps)(pipeline, batch).delta[0]

    return run


@pytest.mark.parametrize(
    ("attack", "steps", "error"),
    [
        *((attack, 200, 2e-3) for attack in ("pgd", "apgd", "momentum", "adam")),
        ("auto", 800, 4e-3),
        ("universal", 200, 1e-3),
    ],
)
def test_a_peak_partly_outside_the_box_is_found_clipped(change, attack, steps, error):
    peak = torch.linspace(-0.2, 0.2, 41)
    model = Toy(lambda samples: -(samples - peak).square().sum(1), level=math.inf)  # misheard, so auto needs no search
    found = change(model, torch.zeros(41), 0.1, attack=attack, threat="linf", steps=steps)
    torch.testing.assert_close(found, peak.clamp(-0.1, 0.1), atol=error, rtol=0)


@pytest.mark.parametrize("attack", ["fgsm", "pgd", "apgd"])
def test_under_an_snr_a_slope_is_climbed_along_itself(change, attack):
    slope, clip = torch.linspace(-1, 1, 64), torch.tensor([0.5, -0.5]).tile(32)
    found = change(Toy(lambda samples: samples @ slope), clip, 20, attack=attack, threat="snr")
    assert float(found @ slope) == pytest.approx(float(0.1 * clip.norm() * slope.norm()), rel=0.02)


def test_square_finds_the_best_corner_without_a_gradient(change):
    slope = torch.tensor([1.0, -2, 3, 1, -1, -1, 2, -3, 1, 2])
    found = change(
        Toy(lambda samples: samples.detach() @ slope), torch.zeros(10), 0.1, attack="square", threat="linf", steps=300
    )
    torch.testing.assert_close(found, 0.1 * slope.sign())


def test_noise_is_as_large_as_the_budget(change):
    model, clip = Toy(lambda samples: samples.sum(1)), torch.tensor([0.5, -0.5]).tile(2000)
    on_corners = change(model, clip, 0.1, attack="noise", threat="linf")
    assert (on_corners.abs() == 0.1).all() and abs(on_corners.mean()) < 0.01
    assert float(change(model, clip, 20, attack="noise", threat="snr").norm() / clip.norm()) == pytest.approx(
        0.1, rel=0.01
    )


def past_a_plane(normal, clip):
    """The target is said once the change reaches 1 along `normal`."""
    return Toy(lambda samples: (3 * (1 - (samples - clip) @ normal)).exp(), level=1.0)


def test_cw_ends_within_one_shrinking_of_the_lowest_peak(change):
    normal, clip = torch.linspace(-8, 8, 50), torch.full((50,), 0.5)
    found = change(past_a_plane(normal, clip), clip, math.inf, attack="cw", target="YES", steps=200)
    assert 1 <= found.abs().max() * normal.abs().sum() <= 1 / 0.8 + 0.01


def test_minimal_ends_near_the_lowest_norm_though_most_samples_hardly_matter(change):
    torch.manual_seed(0)
    normal, clip = torch.randn(2000), (torch.randn(2000) * 3000).round() / 32768
    normal[500:] *= 0.05
    found = change(past_a_plane(normal, clip), clip, math.inf, attack="minimal", target="YES")
    assert 1 <= found.norm() * normal.norm() <= 1.05


def test_an_snr_out_of_reach_still_gives_the_quietest_success(change):
    torch.manual_seed(0)
    normal, clip = torch.randn(2000), (torch.randn(2000) * 3000).round() / 32768
    model = past_a_plane(normal, clip)
    unasked, asked = (change(model, clip, math.inf, attack="minimal", target="YES", enough_snr=db) for db in (None, 90))
    assert model.transcribe(Waveforms.from_clips([clip + asked])) == ["YES"]
    assert torch.equal(asked, unasked)


def test_qin_moves_the_change_under_the_tone_that_masks_it(change):
    time = torch.arange(8000) / 16000
    masked, exposed = (torch.hann_window(8000) * torch.sin(2 * math.pi * hertz * time) for hertz in (1050, 5000))
    clip = (16000 * torch.sin(2 * math.pi * 1000 * time)).round() / 32768
    model = past_a_plane(0.1 * (masked + exposed), clip)
    first, second = (change(model, clip, math.inf, attack=name, target="YES", steps=300) for name in ("cw", "qin"))
    assert model.transcribe(Waveforms.from_clips([clip + second])) == ["YES"]
    assert first @ exposed == pytest.approx(first @ masked, rel=0.5)
    assert second @ exposed < 0.05 * (second @ masked)
    assert Masking(clip).excess(second) < 0.01 * Masking(clip).excess(first)


def test_apgd_halves_the_step_at_the_published_checkpoints_only_for_an_utterance_that_stalls():
    assert sorted(checkpoints(100)) == [22, 41, 57, 70, 80, 87, 93, 99]
    threat = Linf(Pipeline(Toy(None)), Waveforms.from_clips([torch.zeros(1)] * 2), 0.1)
    update = ApgdRule(0.5).begin(Run(threat, 100, []))
    moves = [
        update(Iterate(threat.zero(), torch.tensor([float(step), 0.0]), torch.ones(2, 1), torch.zeros(2).bool()))
        for step in range(42)
    ]
    for step, expected in {
        0: [0.05, 0.05],
        21: [0.0375, 0.0375],
        22: [0.0375, 0.01875],
        41: [0.0375, 0.009375],
    }.items():
        assert moves[step].flatten().tolist() == pytest.approx(expected)
