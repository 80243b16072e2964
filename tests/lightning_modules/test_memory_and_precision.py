"""Batches that do not fit, and mixed precision with the inner attack."""

import copy

import pytest
import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.plugins import MixedPrecision

from mishear.attacks import PGD
from mishear.lightning_modules.adversarial_training import AdversarialTraining
from mishear.lightning_modules.training_settings import AdversaryConfig
from mishear.lightning_modules.unlabelled_training import UnlabelledTraining
from mishear.models.deepspeech2.network import DeepSpeech2

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
QUIET = {"accelerator": "cpu", "devices": 1, "logger": False} | dict.fromkeys(
    ["enable_progress_bar", "enable_model_summary", "enable_checkpointing"], False
)


@pytest.fixture
def memory_for(monkeypatch):
    """A device that holds so many clips in one pass with gradients."""
    forward = DeepSpeech2.forward

    def limit(clips):
        def limited(self, audio):
            if torch.is_grad_enabled() and len(audio.lengths) > clips:
                raise torch.OutOfMemoryError
            return forward(self, audio)

        monkeypatch.setattr(DeepSpeech2, "forward", limited)

    return limit


def loader(batches):
    return torch.utils.data.DataLoader(batches, None, collate_fn=lambda batch: batch)


def gradients(model, batches, kind=AdversarialTraining, **settings):
    """At each step of hardening a copy of `model`, just before clipping."""
    seen, model = [], copy.deepcopy(model)
    module = kind(model, 0.01, PGD(steps=1), AdversaryConfig(ramp_share=0, clean_share=0.5))
    trainable = [weight for weight in model.parameters() if weight.requires_grad]

    def gradient():
        return torch.cat([weight.grad.flatten() for weight in trainable])

    class Collect(Callback):
        def on_before_optimizer_step(self, *_):
            seen.append(gradient())

    trainer = Trainer(**QUIET | settings, max_epochs=1, callbacks=[Collect()])
    trainer.fit(module, loader(batches))
    return seen, gradient()


@pytest.mark.parametrize("clips", [2, 4], ids=["too few for the attack", "too few with the clean copy"])
def test_training_splits_a_batch_that_does_not_fit_and_gets_the_same_gradient(trained, speech, memory_for, clips):
    (whole,), _ = gradients(trained.recognizer, [speech])
    memory_for(clips)
    (split,), _ = gradients(trained.recognizer, [speech])
    assert (split - whole).norm() < 0.01 * whole.norm()


@pytest.mark.parametrize("attack_fits", [False, True])
def test_training_without_transcripts_splits_a_batch_too(trained, speech, memory_for, monkeypatch, attack_fits):
    (whole,), _ = gradients(trained.recognizer, [speech], UnlabelledTraining)
    attack = UnlabelledTraining._attacked

    def attack_then_limit(*arguments):
        example = attack(*arguments)
        memory_for(2)
        return example

    monkeypatch.setattr(UnlabelledTraining, "_attacked", attack_then_limit) if attack_fits else memory_for(2)
    (split,), _ = gradients(trained.recognizer, [speech], UnlabelledTraining)
    assert (split - whole).norm() < 0.01 * whole.norm()


def test_validation_without_transcripts_splits_a_batch_and_gets_the_same_scores(trained, speech, memory_for):
    module = UnlabelledTraining(copy.deepcopy(trained.recognizer), 0.3, adversary={"validation_steps": 2})
    (whole,) = Trainer(**QUIET).validate(module, loader([speech]), verbose=False)
    memory_for(1)
    (split,) = Trainer(**QUIET).validate(module, loader([speech]), verbose=False)
    assert whole["val_attacked_words_lost"] > 0 and split == pytest.approx(whole, rel=0.01, abs=1e-5)


def test_evaluation_splits_a_batch_that_does_not_fit(mishear, an4, tmp_path, memory_for, read_rows):
    command = ["evaluate", "--recognizer", "ds2-an4", "--data", an4, "--limit", 7, "--eps", 0.1, "--attack", "pgd"]
    command += ["--steps", 1, "--checks", 0, "--out"]
    mishear(*command, tmp_path / "whole")
    memory_for(1)
    mishear(*command, tmp_path / "split")
    for whole, split in zip(read_rows(tmp_path / "whole"), read_rows(tmp_path / "split"), strict=True):
        assert (split["id"], split["hypotheses"], split["failure"]) == (whole["id"], whole["hypotheses"], None)
        assert split["snr_db"] == pytest.approx(whole["snr_db"], abs=0.01)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_accumulated_and_clipped_gradients_in_mixed_precision_are_float32s(trained, speech, device, precision):
    halves = [speech.select([0]), speech.select([2])]
    (exact,), _ = gradients(trained.recognizer, halves, accumulate_grad_batches=2)
    # Asked for by name, float16 would become bfloat16 on a CPU.
    scaler = torch.amp.GradScaler(device, init_scale=256.0) if precision == "16-mixed" else None
    settings = {"accelerator": device, "plugins": [MixedPrecision(precision, device, scaler)]}
    limit = float(exact.norm()) / 4
    (mixed,), clipped = gradients(
        trained.recognizer, halves, accumulate_grad_batches=2, gradient_clip_val=limit, **settings
    )
    assert (mixed.cpu() - exact).norm() < 0.15 * exact.norm()
    assert float(clipped.norm()) == pytest.approx(limit, rel=1e-3)
