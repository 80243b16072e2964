"""Our loop against the step classes of MadryLab's `robustness`."""

from dataclasses import replace

import pytest
import torch

from mishear.attacks.settings import AttackSettings
from mishear.core.signals import Spectrograms, Waveforms
from mishear.models.pipeline import Pipeline

attack_steps = pytest.importorskip("robustness.attack_steps")
from mishear.attacks.robustness_step import RelativeStep  # noqa: E402


def their_attack(step, loss, steps):
    x = step.orig_input
    for _ in range(steps):
        x = x.detach().requires_grad_()
        x = step.project(step.step(x, *torch.autograd.grad(loss(x).sum(), x)))
    return x.detach()


def our_attack(pipeline, batch, threat, eps, target):
    pgd = AttackSettings(attack="pgd", threat=threat, steps=4, step_size=0.375, target=target).build(pipeline, eps)
    return replace(pgd, random_start=False, keep_best=False)(pipeline, batch).signal[0]


def their_loss(pipeline, batch, target, signal):
    return pipeline.loss(signal, batch.texts) if target is None else -pipeline.loss(signal, [(target,)])


def agreement(ours, theirs, tolerance):
    """A share, because rounding may flip the sign of a gradient that is nearly zero."""
    return float(((ours - theirs).abs() <= tolerance).float().mean())


@pytest.mark.parametrize("target", [None, "GO"])
def test_linf_equals_their_linf_step(tiny, speech, make_batch, target):
    # Their step clamps to [0, 1], so the speech is moved inside that range.
    batch, pipeline, eps = (
        make_batch([0.5 + speech.waveforms.clips()[0]], speech.texts[0]),
        Pipeline(tiny).eval(),
        2**-9,
    )
    step = attack_steps.LinfStep(orig_input=batch.audio, eps=eps, step_size=0.375 * eps)
    theirs = their_attack(step, lambda x: their_loss(pipeline, batch, target, Waveforms(x, batch.lengths)), 4)
    assert agreement(our_attack(pipeline, batch, "linf", eps, target), theirs, 1e-7) == 1
    assert (theirs - batch.audio).abs().max() == eps


@pytest.mark.parametrize("target", [None, "GO"])
def test_the_relative_threat_equals_its_step_class(tiny, speech, make_batch, target):
    batch, pipeline = make_batch(speech.waveforms.clips()[:1], speech.texts[0]), Pipeline(tiny).eval()
    x, frames = tiny.stft.analyze(batch.waveforms).abs(), tiny.stft.frame_counts(batch.lengths)
    step = RelativeStep(orig_input=x, eps=0.1, step_size=0.0375)
    theirs = their_attack(step, lambda x: their_loss(pipeline, batch, target, Spectrograms(x, frames)), 4)
    assert isinstance(step, attack_steps.AttackerStep)
    assert agreement(our_attack(pipeline, batch, "relative-spectrogram", 0.1, target), theirs, 1e-5 * (x + 1e-3)) > 0.99


def test_the_step_class_starts_inside_the_ball():
    torch.manual_seed(0)
    x = torch.rand(2, 161, 20)
    start = RelativeStep(orig_input=x, eps=2.0, step_size=1.0).random_perturb(x)
    assert start.min() == 0
    assert 1.9 < ((start - x) / (x + 1e-3)).max() <= 2.0001
