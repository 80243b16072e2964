from dataclasses import replace

import pytest
import torch
from torch import nn

from mishear.attacks.settings import AttackSettings
from mishear.attacks.threats import THREATS
from mishear.core.errors import InputError
from mishear.core.seeding import generator_for
from mishear.defenses.filters import Quantize
from mishear.models.pipeline import Pipeline
from mishear.models.recognizer import Recognizer
from mishear.models.separator import Separator
from mishear.scoring.distortion import snr_db

BOUNDED = [name for name in THREATS if name not in ("unbounded", "prefix")]  # test_universal.py has the prefix


class Formula(Recognizer):
    """A recogniser whose loss is any function of the samples."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def loss(self, audio, texts):
        return self.function(audio.samples)

    def transcribe(self, audio):
        return ["A"] * len(audio.samples)


def attack(pipeline, batch, eps, **settings):
    return AttackSettings(**{"attack": "pgd"} | settings).build(pipeline, eps)(pipeline, batch)


def budget_for(threat):
    return THREATS[threat].one_budget


@pytest.mark.parametrize("threat", [name for name in BOUNDED if name != "snr"])
@pytest.mark.parametrize("eps", [0.3, 2.0])
def test_every_iterate_stays_in_the_ball_and_the_valid_range(tiny, speech, threat, eps):
    pipeline, seen = Pipeline(tiny), []

    class Watched(THREATS[threat]):
        def render(self, delta):
            seen.append(delta.detach())
            return super().render(delta)

    pgd = AttackSettings(attack="pgd", threat=threat, steps=20, step_size=0.5).build(pipeline, eps)
    replace(pgd, threat=Watched)(pipeline, speech)
    x = speech.audio if threat == "linf" else tiny.stft.analyze(speech.waveforms).abs()
    radius = eps if threat in ("linf", "relative-as-printed") else eps * (x + 1e-3)
    low, high = (-1, 1) if threat == "linf" else (0, torch.inf)
    assert len(seen) == 21
    for delta in seen:
        assert (delta.abs() <= radius * (1 + 1e-6)).all()
        assert (x + delta >= low).all() and (x + delta <= high).all()
    assert (seen[-1].abs() / radius).max() > 0.45


def test_an_utterance_is_attacked_alike_alone_and_in_a_batch(trained, speech):
    alone = speech.select([0])._replace(audio=speech.audio[:1, : speech.lengths[0]])
    own, shared = (attack(trained, batch, 0.1, steps=1).delta[0] for batch in (alone, speech))
    assert torch.isclose(shared[:, : own.shape[1]], own, atol=1e-6).float().mean() > 0.999
    assert not shared[:, own.shape[1] :].any()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("training", [False, True])
def test_only_rnns_are_in_train_mode_during_the_attack_and_all_modes_return(tiny, speech, device, training):
    pipeline, during = Pipeline(tiny).train(training).to(device), set()
    tiny.convolutions[0].norm.train(not training)
    rnn = tiny.recurrent[0].forward_rnn
    rnn.dropout = 0.5
    before = [module.training for module in pipeline.modules()]
    tiny.register_forward_hook(lambda *_: during.update((type(m), rnn.dropout) for m in tiny.modules() if m.training))
    example = attack(
        pipeline, speech._replace(audio=speech.audio.to(device), lengths=speech.lengths.to(device)), 0.1, steps=2
    )
    assert example.failures == [None] * 3
    assert during == {(nn.LSTM, 0.0)}
    assert [module.training for module in pipeline.modules()] == before
    assert rnn.dropout == 0.5


def test_the_attack_leaves_weights_statistics_and_gradients_alone(tiny, speech):
    pipeline = Pipeline(tiny).train()
    tiny.output.bias.requires_grad_(False)
    pipeline.loss(speech.waveforms, speech.texts).sum().backward()

    def snapshot():
        gradients = [weight.grad for weight in tiny.parameters() if weight.requires_grad]
        return [tensor.clone() for tensor in [*tiny.state_dict().values(), *gradients]]

    before = snapshot()
    attack(pipeline, speech, 0.3, steps=5)
    torch.testing.assert_close(snapshot(), before, atol=0, rtol=0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_small_step_survives_autocast(trained, speech, make_batch, device, dtype):
    batch = make_batch([0.5 + speech.waveforms.clips()[0]], speech.texts[0])
    batch, pipeline = batch._replace(audio=batch.audio.to(device), lengths=batch.lengths.to(device)), trained.to(device)
    with torch.autocast(device, dtype):
        example = attack(pipeline, batch, 1e-4, attack="fgsm", threat="linf")
    assert float((example.audio.samples - batch.audio).abs().median()) == pytest.approx(1e-4, rel=1e-2)
    with torch.no_grad():
        assert pipeline.loss(example.signal, batch.texts) > pipeline.loss(batch.waveforms, batch.texts)


def test_float16_gradients_neither_vanish_nor_overflow(make_batch):
    sizes = torch.tensor([1e-9, 1e4])
    pipeline = Pipeline(Formula(lambda samples: samples.half().float().sum(1) * sizes))
    with torch.autocast("cpu", torch.float16):
        example = attack(pipeline, make_batch([torch.zeros(8)] * 2, "AA"), 0.25, attack="fgsm", threat="linf")
    assert example.failures == [None, None]
    assert (example.delta == 0.25).all()


def test_dead_attacks_are_reported_per_utterance(make_batch):
    def loss(samples):
        working, nan_gradient, flat, infinite = samples
        nan_loss = (0 * nan_gradient).sqrt().sum()
        return torch.stack([working.sum(), nan_loss, flat.round().sum(), infinite.sum() + torch.inf])

    example = attack(Pipeline(Formula(loss)), make_batch([torch.zeros(8)] * 4, "AAAA"), 0.1, threat="linf")
    assert example.failures == [None, "non-finite loss or gradient", "zero gradient", "non-finite loss or gradient"]
    assert example.delta.isfinite().all()


def test_a_target_that_cannot_fit_the_shortest_clip_is_refused(tiny, make_batch):
    def clips(frames):
        return make_batch([torch.randn(16000) / 9, torch.randn(320 * frames - 1) / 9], "AA")

    with pytest.raises(InputError, match="needs 6 frames and the audio has 5"):
        attack(Pipeline(tiny), clips(5), 0.1, target="HELLO", steps=1)
    assert attack(Pipeline(tiny), clips(6), 0.1, target="HELLO", steps=1).failures == [None, None]


@pytest.mark.parametrize("threat", BOUNDED)
def test_pgd_beats_noise_and_a_target_gets_likelier(trained, speech, threat):
    eps, target = budget_for(threat), [("GO",)] * 3
    assert not attack(trained, speech, 0, threat=threat).delta.any()
    untargeted = attack(trained, speech, eps, threat=threat, steps=5)
    single_step = attack(trained, speech, eps, threat=threat, attack="fgsm")
    targeted = attack(trained, speech, eps, threat=threat, steps=5, target="go")
    ball = untargeted.threat
    noise = ball.render(ball.project(1e9 * ball.random([generator_for(row) for row in range(3)]).sign()))
    with torch.no_grad():
        assert (trained.loss(untargeted.signal, speech.texts) > trained.loss(noise, speech.texts)).all()
        assert (trained.loss(single_step.signal, speech.texts) > trained.loss(speech.waveforms, speech.texts)).all()
        assert (trained.loss(targeted.signal, target) < trained.loss(speech.waveforms, target)).all()


def test_a_budget_past_silence_attacks_no_less_hard(trained, speech):
    near, far = (attack(trained, speech, eps, steps=10) for eps in (1, 10))
    generators = [[generator_for(row) for row in range(3)] for _ in range(2)]
    torch.testing.assert_close(far.threat.random(generators[0]).relu(), near.threat.random(generators[1]).relu())
    with torch.no_grad():
        assert trained.loss(far.signal, speech.texts).sum() > trained.loss(near.signal, speech.texts).sum()


@pytest.mark.parametrize("eps", [1e-4, 0.5])
@pytest.mark.parametrize("steps", [2, 7, 50])
def test_the_step_follows_eps_and_reaches_the_known_optimum(make_batch, eps, steps):
    slopes = torch.linspace(-1, 1, 100)
    pipeline, batch = Pipeline(Formula(lambda samples: samples @ slopes)), make_batch([torch.zeros(100)], "A")
    torch.testing.assert_close(attack(pipeline, batch, eps, threat="linf", steps=steps).delta[0], eps * slopes.sign())


def test_each_utterance_keeps_its_own_best_iterate(make_batch):
    peaks = torch.tensor([[0.26], [0.9]])
    pipeline = Pipeline(Formula(lambda samples: -(samples - peaks).square().sum(1)))
    pgd = replace(
        AttackSettings(attack="pgd", threat="linf", steps=2, step_size=0.25).build(pipeline, 1.0), random_start=False
    )
    batch = make_batch([torch.zeros(1)] * 2, "AA")
    assert pgd(pipeline, batch).delta.flatten().tolist() == [0.25, 0.5]
    assert replace(pgd, keep_best=False)(pipeline, batch).delta.flatten().tolist() == [0.5, 0.5]


def test_the_same_loop_attacks_through_a_defence_and_a_separator(trained, speech):
    class Echo(Separator):
        streams = 2

        def forward(self, mixtures):
            return torch.stack([mixtures, 0.5 * mixtures], dim=1)

    chain = Pipeline(trained.recognizer, Echo(), [Quantize(16)])
    batch = speech._replace(texts=[texts * 2 for texts in speech.texts])
    assert [texts[0] for texts in chain.transcribe(batch.waveforms)] == [
        t for (t,) in trained.transcribe(batch.waveforms)
    ]
    example = attack(chain, batch, 0.3, steps=3, attack="pgd", threat="relative-audio", objective="untargeted")
    with torch.no_grad():
        assert (chain.loss(example.signal, batch.texts) > chain.loss(batch.waveforms, batch.texts) + 1).all()


def test_a_finished_utterance_leaves_the_batch_and_the_others_go_on_as_if_alone(trained, speech):
    sizes = []
    trained.recognizer.register_forward_hook(
        lambda _, inputs, output: sizes.append(len(output[1])) if output[0].requires_grad else None
    )
    settings = {"threat": "linf", "target": "GO", "attack": "adam", "steps": 60}
    together = attack(trained, speech, 0.01, **settings)
    taken = [len(curve) for curve in together.losses]
    assert min(taken) < max(taken)
    assert sizes == [sum(steps > step for steps in taken) for step in range(max(taken))]
    assert together.failures == [None] * 3
    assert trained.transcribe(together.audio)[taken.index(min(taken))] == ("GO",)
    last = taken.index(max(taken))
    (alone,) = attack(trained, speech.select([last]), 0.01, **settings | {"steps": 3}).losses
    assert together.losses[last][:3] == pytest.approx(alone[:3], rel=1e-2)


def test_minimal_ends_at_the_first_success_that_is_quiet_enough(trained, speech):
    batch = speech.select([0])
    for least in 5, 19:
        example = attack(trained, batch, torch.inf, attack="minimal", target="GO", enough_snr=least)
        assert trained.transcribe(example.audio) == [("GO",)]
        assert least <= snr_db(batch.audio[0], example.audio.samples[0]) < least + 3  # it went no further
        assert len(example.losses[0]) < 100
