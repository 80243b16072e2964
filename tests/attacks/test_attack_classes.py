"""The attack classes, called on tensors as a user's own training step calls them."""

import copy
from dataclasses import fields

import pytest
import torch

import mishear
from mishear import attacks
from mishear.attacks import APGD, PGD, Adam, Auto, Minimal, Universal
from mishear.attacks.catalog import ATTACKS
from mishear.attacks.settings import AttackSettings
from mishear.attacks.threats import THREATS
from mishear.core.settings import field_docs
from mishear.defenses.catalog import CHANNELS, DEFENSES
from mishear.jobs.evaluation import EvaluateSettings


@pytest.fixture
def clips(speech):
    """Two clips of 1 and 2 s, their texts and their lengths."""
    batch = speech.select([0, 2])
    return batch.audio[:, : batch.lengths.max()], [text for (text,) in batch.texts], batch.lengths


def losses(model, audio, texts, lengths):
    return model.loss(mishear.Waveforms(audio, lengths), texts).detach()


def test_pgd_spends_each_clips_own_budget_and_leaves_the_callers_padding(trained, clips):
    (audio, texts, lengths), model = clips, trained.recognizer
    padded = torch.nn.functional.pad(audio, (0, 100), value=0.25)
    padded[0, lengths[0] :] = 0.25
    given = padded.clone()
    changed = PGD(threat="snr", eps=35, steps=5)(model, padded, texts, lengths=lengths.tolist())
    assert changed.shape == padded.shape and torch.equal(padded, given)
    for clean, attacked, length in zip(padded, changed, lengths, strict=True):
        snr = 20 * torch.log10(clean[:length].norm() / (attacked - clean).norm())
        assert 34.99 < snr < 35.5 and (attacked[length:] == 0.25).all()
    assert (losses(model, changed[:, :-100], texts, lengths) > 50 * losses(model, audio, texts, lengths)).all()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_an_attack_inside_a_training_step_leaves_the_model_as_it_was(tiny, clips, mode):
    audio, texts, lengths = clips
    tiny.loss(mishear.Waveforms(audio, lengths), texts).sum().backward()
    state, gradients = copy.deepcopy(tiny.state_dict()), [weight.grad.clone() for weight in tiny.parameters()]
    with mode():
        changed = PGD(threat="linf", eps=0.001, steps=2)(tiny, audio.double().requires_grad_(), texts, lengths)
    assert changed.dtype == torch.float64 and not changed.requires_grad
    assert (changed - audio).abs().max() == pytest.approx(0.001, rel=1e-3)
    assert all(module.training for module in tiny.modules())
    torch.testing.assert_close(tiny.state_dict(), state, atol=0, rtol=0)
    torch.testing.assert_close([weight.grad for weight in tiny.parameters()], gradients, atol=0, rtol=0)


def test_each_call_has_a_new_random_start_unless_a_seed_fixes_it(tiny, clips):
    def start(seed=None):
        return PGD(steps=1, seed=seed)(tiny, *clips)

    torch.manual_seed(0)
    first, second = start(), start()
    torch.manual_seed(0)
    assert torch.equal(start(), first) and not torch.equal(first, second)
    assert torch.equal(start(5), start(5))


@pytest.mark.parametrize("kind", ATTACKS.values(), ids=ATTACKS)
def test_every_attack_is_public_documented_and_runs_on_tensors(tiny, trained, speech, kind):
    assert getattr(attacks, kind.__name__) is kind
    assert "arXiv:" in kind.__doc__ or "Trinh" in kind.__doc__
    assert {field.name for field in fields(kind)} - field_docs(kind).keys() <= {"patterns"}
    batch = speech.select([0])
    own = {"target": "go"} if kind.seeks_quietest else {"fitting": [batch]} if kind is Universal else {}
    audio = batch.audio[:, : batch.lengths[0]]
    model = trained if kind is attacks.Breaking else tiny  # which has lost every word before any attack
    changed = kind(threat="linf", eps=0.01, steps=1 if kind.steps == 1 else 3, **own)(model, audio, batch.texts[0])
    assert 0 < (changed - audio).abs().max() < 0.01001


def test_the_help_names_every_attack_threat_defence_and_channel():
    docs = field_docs(EvaluateSettings)
    for option, names in ("attack", ATTACKS), ("threat", THREATS), ("defense", DEFENSES), ("survive", CHANNELS):
        assert [name for name in names if name not in docs[option]] == []


def test_a_universal_pattern_is_fitted_once_for_each_set_of_weights(tiny, speech, clips):
    attack = Universal(steps=2, fitting=[speech.select([0])])
    first, again = attack(tiny, *clips), attack(tiny, *clips)
    assert torch.equal(first, again) and len(attack.patterns) == 1
    torch.nn.init.normal_(tiny.output.weight)
    assert not torch.equal(attack(tiny, *clips), first)


def test_a_target_needs_no_texts(trained, clips):
    audio, _, lengths = clips
    audio = audio[:1, : lengths[0]]
    changed = Minimal(target="go", enough_snr=10)(trained.recognizer, audio)
    assert trained.transcribe(mishear.Waveforms(changed, lengths[:1])) == [("GO",)]


def test_a_chain_takes_a_text_for_each_speaker(chain, mixtures):
    batch = mixtures.select([0])
    changed = Adam(steps=2, eps=0.002)(chain, batch.audio, batch.texts, batch.lengths, batch.sources)
    assert 0 < (changed - batch.audio).abs().max() < 0.00201


def test_the_step_size_flag_sets_each_attacks_own_field(trained):
    for name, field in ("pgd", "relative_step_size"), ("adam", "learning_rate"), ("square", "patch_share"):
        assert field in {field.name for field in fields(ATTACKS[name])}
        assert AttackSettings(attack=name, step_size=0.125).build(trained, 0.1).description.step_size == 0.125


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model, audio: PGD()(model, audio[0], ["a"]), r"shape \(batch, time\)"),
        (lambda model, audio: PGD()(model, audio, "ab"), "one text for each of the 2"),
        (lambda model, audio: PGD()(model, audio, ["a", "b"], lengths=[1.0, 0.5]), "whole numbers of samples"),
        (lambda model, audio: PGD()(model, audio, ["a", "b"], lengths=[10**6, 5]), "each from 1 to"),
        (lambda model, audio: PGD()(model, 2**15 * audio, ["a", "b"]), r"scaled to \[-1, 1\]"),
        (lambda model, audio: PGD()(model, torch.nan * audio, ["a", "b"]), "finite"),
        (lambda model, audio: PGD()(torch.nn.Identity(), audio, ["a", "b"]), "CtcModule"),
        (lambda model, audio: PGD(eps=-1)(model, audio, ["a", "b"]), "eps must be at least 0"),
        (lambda model, audio: APGD(relative_step_size=0), "relative_step_size"),
        (lambda model, audio: Auto(threat="l7"), "unknown threat 'l7'"),
    ],
)
def test_a_mistake_is_named(tiny, clips, call, cause):
    with pytest.raises(mishear.InputError, match=cause):
        call(tiny, clips[0])
