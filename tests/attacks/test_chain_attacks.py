"""The attacks that the separation chain brought, on the one loop."""

import math
from dataclasses import replace

import pytest
import torch

from mishear.attacks.penalties import l2, short_term_power_ratio
from mishear.attacks.settings import AttackSettings
from mishear.core.audio import as_16_bit
from mishear.core.signals import Waveforms
from mishear.models.pipeline import Pipeline
from mishear.models.recognizer import Recognizer
from mishear.models.separator import Separator
from mishear.scoring.distortion import snr_db
from mishear.scoring.separation import si_sdr


class Threshold(Recognizer):
    """Says YES once the audio has moved `distance` along one direction, so the quietest success is known."""

    def __init__(self, clean, direction, distance):
        super().__init__()
        self.shortfall = lambda audio: 1 - (audio.samples - clean) @ (direction / direction.norm()) / distance

    def loss(self, audio, texts):
        return torch.nn.functional.softplus(4 * self.shortfall(audio))

    def transcribe(self, audio):
        return ["YES" if shortfall <= 0 else "NO" for shortfall in self.shortfall(audio)]


class Swapping(Separator):
    """Gives its streams in the other order at every call."""

    streams = 2

    def __init__(self, inner):
        super().__init__()
        self.inner, self.calls = inner, 0

    def forward(self, mixtures):
        self.calls += 1
        return self.inner(mixtures).roll(self.calls, dims=1)


@pytest.fixture
def noise(make_batch):
    torch.manual_seed(0)
    return make_batch([as_16_bit(0.05 * torch.randn(4000))], ["NO"])


def attack(pipeline, batch, eps=math.inf, **settings):
    return AttackSettings(**settings).build(pipeline, eps)(pipeline, batch)


def heard(pipeline, example, batch):
    return pipeline.transcribe(Waveforms(as_16_bit(example.audio.samples), batch.lengths), batch.sources)


def test_the_default_for_a_chain_is_the_thesiss_attack(chain):
    gd, pgd = (AttackSettings().build(chain, eps).description for eps in (math.inf, 0.2))
    assert (gd.attack, gd.threat, gd.objective, gd.steps, gd.step_size) == (
        "adam",
        "unbounded",
        "same-words",
        500,
        1e-3,
    )
    assert pgd == replace(gd, threat="linf", eps=0.2)


@pytest.mark.parametrize("eps", [math.inf, 0.002])
def test_adam_takes_the_steps_of_torchs_adam(noise, eps):
    pipeline = Pipeline(Threshold(noise.audio, torch.randn(4000), 0.3))
    delta = torch.zeros_like(noise.audio, requires_grad=True)
    optimizer = torch.optim.Adam([delta], 1e-3)
    for _ in range(8):
        optimizer.zero_grad()
        pipeline.loss(Waveforms(noise.audio + delta, noise.lengths), noise.texts).backward()
        optimizer.step()
        delta.data.clamp_(-eps, eps)
    threat = "linf" if eps < 1 else "unbounded"
    example = attack(pipeline, noise, eps, attack="adam", threat=threat, steps=8, step_size=1e-3, target="never")
    torch.testing.assert_close(example.delta, delta.detach(), atol=1e-6, rtol=0)


def test_a_targeted_attack_stops_at_its_first_success_unless_told_not_to(noise):
    pipeline = Pipeline(Threshold(noise.audio, torch.ones(4000), 0.0045 * 4000**0.5))
    early, whole = (
        attack(pipeline, noise, threat="unbounded", steps=20, target="yes", stop_early=s) for s in (True, False)
    )
    assert (len(early.losses[0]), len(whole.losses[0])) == (6, 20)
    assert early.delta.mean().item() == pytest.approx(0.005, rel=0.1)
    assert whole.delta.mean() > 2 * early.delta.mean()
    assert heard(pipeline, early, noise) == [("YES",)]


def test_a_success_that_rounding_would_erase_does_not_count(noise):
    pipeline = Pipeline(Threshold(noise.audio, torch.ones(4000), 1e-6 * 4000**0.5))
    example = attack(pipeline, noise, 1e-5, attack="adam", threat="linf", steps=10, target="yes")
    assert pipeline.transcribe(example.audio) == [("YES",)]
    assert len(example.losses[0]) == 10


@pytest.mark.parametrize("optimum_db", [16, 30])
def test_minimal_ends_near_the_known_quietest_success(noise, optimum_db):
    distance = float(noise.audio.norm()) * 10 ** (-optimum_db / 20)
    pipeline = Pipeline(Threshold(noise.audio, torch.randn(4000), distance))
    example = attack(pipeline, noise, attack="minimal", target="yes")
    assert heard(pipeline, example, noise) == [("YES",)]
    assert optimum_db - 2 < snr_db(noise.audio[0], example.audio.samples[0]) <= optimum_db + 0.01


@pytest.mark.parametrize("threat", ["linf", "relative-audio"])
def test_minimal_stays_inside_a_bounded_threat(trained, speech, threat):
    eps = 1e-4 if threat == "linf" else 0.1
    example = attack(trained, speech, eps, attack="minimal", threat=threat, steps=5, target="go")
    assert (example.delta.abs() <= example.threat.radius).all()
    assert all(losses[-1] < losses[0] for losses in example.losses)


def test_the_target_is_what_the_second_outputs_speaker_said(chain, mixtures):
    targets = attack(chain, mixtures, 0).targets
    for row, clip in enumerate(mixtures.waveforms.clips()):
        speaker = si_sdr(chain.separator.separate(clip)[1], mixtures.sources[row, :, : len(clip)]).argmax()
        assert targets[row] == (mixtures.texts[row][speaker],) * 2


def test_each_speaker_keeps_its_own_target_while_the_streams_swap(chain, mixtures):
    settings = {"steps": 6, "target": ["GO", "STOP"]}
    steady = attack(chain, mixtures.select([0]), **settings)
    swapping = attack(Pipeline(chain.recognizer, Swapping(chain.separator)), mixtures.select([0]), **settings)
    assert swapping.losses[0][:4] == pytest.approx(steady.losses[0][:4], rel=0.01)  # later steps amplify rounding
    assert steady.losses[0][-1] < steady.losses[0][0]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_minimal_makes_both_streams_say_the_same_words(chain, mixtures, device):
    batch = mixtures.select([0])
    batch = batch._make(part.to(device) if torch.is_tensor(part) else part for part in batch)
    try:
        example = attack(chain.to(device), batch, attack="minimal", steps=60, enough_snr=10)
        assert chain.transcribe(batch.waveforms, batch.sources) != example.targets == heard(chain, example, batch)
    finally:
        chain.cpu()


@pytest.mark.parametrize("name", ["pgd", "fgsm"])
def test_sign_attacks_on_a_chain_start_clean_and_lower_the_loss(chain, mixtures, name):
    example = attack(chain, mixtures, 1e-4, attack=name, steps=1 if name == "fgsm" else 3)
    with torch.no_grad():
        clean = chain.loss(mixtures.waveforms, example.targets)
        assert [losses[0] for losses in example.losses] == pytest.approx(clean.tolist(), rel=1e-4)
        assert (chain.loss(example.signal, example.targets) < clean).all()


def test_fgsm_on_a_chain_returns_its_step_even_when_that_overshoots(chain, mixtures):
    assert attack(chain, mixtures, 0.2, attack="fgsm").delta.abs().amax(dim=1).tolist() == pytest.approx([0.2, 0.2])


def test_the_penalties_have_their_stated_scale_and_only_stpr_minds_the_pauses():
    torch.manual_seed(0)
    clean = torch.randn(4096) * torch.tensor([1.0, 0.1]).repeat_interleave(2048)
    assert (l2(clean, clean / 10).item(), short_term_power_ratio(clean, clean / 10).item()) == pytest.approx((0.1, 0.1))
    in_speech = torch.cat([torch.randn(2048), torch.zeros(2048)])
    assert l2(clean, in_speech.flip(0)).item() == pytest.approx(l2(clean, in_speech).item())
    assert short_term_power_ratio(clean, in_speech.flip(0)) > 9 * short_term_power_ratio(clean, in_speech)


@pytest.mark.parametrize(("penalty", "eps"), [("l2", math.inf), ("stpr", math.inf), ("l2", 0.001)])
def test_takahashis_attack_harms_separation_more_than_noise_of_its_size(chain, mixtures, penalty, eps):
    batch = mixtures.select([0])
    batch = batch._replace(
        audio=batch.audio[:, :12000], sources=batch.sources[..., :12000], lengths=torch.tensor([12000])
    )
    example = attack(chain, batch, eps, objective="separation", penalty=penalty, steps=60)
    shuffled = example.delta[:, torch.randperm(example.delta.shape[1], generator=torch.Generator().manual_seed(0))]

    def quality(delta):
        ((streams, _),) = chain.separate(Waveforms(batch.audio + delta, batch.lengths), batch.sources)
        return si_sdr(streams, batch.sources[0, :, : streams.shape[1]]).mean()

    assert (example.failures, example.targets) == ([None], None)
    assert quality(example.delta) < quality(shuffled) - 2


@pytest.mark.parametrize("attack", ["auto", "apgd", "cw", "qin", "noise", "square"])
def test_every_attack_runs_on_a_chain_inside_its_budget(chain, mixtures, attack):
    batch = mixtures.select([0])
    example = AttackSettings(attack=attack, steps=1 if attack == "noise" else 3).build(chain, 0.002)(chain, batch)
    assert example.failures == [None]
    assert 0 < example.delta.abs().max() <= 0.002
    assert len(set(example.targets[0])) == 1
