import copy
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest
import torch
from pytorch_lightning import Callback, Trainer
from torch.utils.data import DataLoader

from mishear.attacks import PGD
from mishear.attacks.loop import AttackLoop
from mishear.core.errors import InputError
from mishear.lightning_modules.adversarial_training import AdversarialTraining
from mishear.lightning_modules.callbacks.run_keeper import RunKeeper
from mishear.lightning_modules.training_module import SCORE
from mishear.lightning_modules.training_settings import AdversaryConfig
from mishear.models.catalog import load_recognizer
from mishear.models.model_file import save_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def trainer(**settings):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
    return Trainer(**{"accelerator": "cpu", "max_epochs": 1, "enable_checkpointing": False} | quiet | settings)


def batches(*items):
    return DataLoader(items, batch_size=None, collate_fn=lambda batch: batch)


def keeper_of(model, folder):
    return RunKeeper(folder, partial(save_model, model, folder / "model.safetensors"))


def module_for(model, eps=0.3, **adversary):
    return AdversarialTraining(model, eps, PGD(steps=1), AdversaryConfig(validation_steps=1, **adversary))


@pytest.fixture
def attacks(monkeypatch):
    """Every attack that ran, with its batch and its result."""
    calls, call = [], AttackLoop.__call__

    def recording(self, pipeline, batch):
        calls.append((self, batch, call(self, pipeline, batch)))
        return calls[-1][2]

    monkeypatch.setattr(AttackLoop, "__call__", recording)
    return calls


@pytest.mark.parametrize("stage", ["fit", "validate", "test"])
def test_the_attack_has_gradients_in_every_stage(tiny, speech, attacks, stage):
    module = module_for(tiny)
    module.inner_attack = module.validation_attack = replace(module.inner_attack, random_start=False)
    getattr(trainer(inference_mode=True), stage)(module, batches(speech.select([0, 1])))
    ((_, _, example),) = attacks
    assert example.failures == [None, None]
    assert example.delta.flatten(1).any(dim=1).all()


def test_eps_rises_linearly_in_training_and_is_whole_in_validation(tiny, speech, attacks):
    clip = speech.select([0])
    trainer(max_epochs=3).fit(module_for(tiny, eps=0.4), batches(clip, clip), batches(clip))
    assert [attack.eps for attack, _, _ in attacks] == pytest.approx([0.1, 0.2, 0.4, 0.3, 0.4, 0.4, 0.4, 0.4, 0.4])


@pytest.mark.parametrize("share", [0, 0.25])
def test_the_loss_mixes_attacked_and_clean_copies_by_the_clean_share(trained, speech, attacks, share):
    run, parent = trainer(), copy.deepcopy(trained)
    run.fit(module_for(trained.recognizer, clean_share=share), batches(speech))
    characters = torch.tensor([len(text) for (text,) in speech.texts])
    attacked, clean = (
        (parent.loss(signal, speech.texts) / characters).mean().item()
        for signal in (attacks[0][2].signal, speech.waveforms)
    )
    assert attacked > 2 * clean
    assert run.callback_metrics["train_loss"] == pytest.approx(share * clean + (1 - share) * attacked, rel=1e-3)


def test_batch_norm_statistics_are_kept_only_when_a_trained_model_is_hardened(tiny, speech):
    def statistics_move(eps):
        before = tiny.output_norm.running_mean.clone()
        trainer(max_epochs=2).fit(module_for(tiny, eps), batches(speech), batches(speech.select([0])))
        return not torch.equal(tiny.output_norm.running_mean, before)

    assert [statistics_move(eps) for eps in (0.3, 0.3, 0)] == [True, False, True]


def test_the_last_state_is_saved_even_when_the_score_worsens(tiny, speech, tmp_path):
    weights = []

    class Worsening(AdversarialTraining):
        def on_validation_epoch_end(self):
            self.log(SCORE, float(self.current_epoch))
            weights.append(tiny.output.weight.detach().clone())

    fit = trainer(max_epochs=3, enable_checkpointing=True, callbacks=[keeper_of(tiny, tmp_path)]).fit
    fit(Worsening(tiny, eps=0), batches(speech), batches(speech))
    last = torch.load(tmp_path / "last.ckpt", weights_only=True)["state_dict"]["pipeline.recognizer.output.weight"]
    assert not torch.equal(weights[0], weights[2])
    assert torch.equal(last, weights[2])
    assert torch.equal(load_recognizer(str(tmp_path / "model.safetensors")).output.weight, weights[0])


@pytest.mark.parametrize(
    ("clean", "attacked", "epochs", "kept"),
    [
        ([0.1, 0.1, 0.09, 0.1, 0.1], [0.6, 0.5, 0.7, 0.4, 0.4], 3, 2),
        ([0.1, 0.1, 0.1, 0.1, 0.1], [0.6, 0.5, 0.6, 0.4, 0.5], 5, 4),  # noise
        ([0.1, 0.1, 0.3, 0.1, 0.1], [0.6, 0.5, 0.7, 0.4, 0.5], 5, 4),  # a bad epoch all round
        ([1.0, 0.9, 0.5, 0.3, 0.2], [1.0, 1.5, 1.2, 0.9, 0.8], 5, 5),  # a new model's insertions
    ],
)
def test_a_collapse_ends_training_for_good_and_keeps_the_best_weights(
    tiny, speech, tmp_path, clean, attacked, epochs, kept
):
    class Scripted(AdversarialTraining):
        def on_validation_epoch_end(self):
            wers = clean[self.current_epoch], attacked[self.current_epoch]
            self.log_dict({"val_wer": wers[0], "val_attacked_wer": wers[1], SCORE: sum(wers) / 2})

    clip = batches(speech.select([0]))
    for state in None, tmp_path / "last.ckpt":
        keeper = keeper_of(tiny, tmp_path)
        module = Scripted(tiny, 0.1, PGD(steps=1), AdversaryConfig(validation_steps=1, collapse_rise=0.15))
        run = trainer(max_epochs=5, enable_checkpointing=True, callbacks=[keeper])
        run.fit(module, clip, clip, ckpt_path=state, weights_only=True)
        assert (len(keeper.history), keeper.best_epoch) == (epochs, kept)


def test_the_score_is_the_mean_of_clean_and_attacked_wer(trained, speech):
    (scores,) = trainer().validate(module_for(trained.recognizer, eps=1.0), batches(speech), verbose=False)
    assert scores["val_attacked_wer"] > scores["val_wer"]
    assert scores[SCORE] == pytest.approx((scores["val_wer"] + scores["val_attacked_wer"]) / 2)


def test_a_dead_validation_attack_does_not_score_as_robust(trained, speech):
    model = trained.recognizer
    model.output.register_forward_hook(lambda _, inputs, output: output.detach() + 0 * output)
    (scores,) = trainer().validate(module_for(model, eps=0.01), batches(speech), verbose=False)
    assert scores["val_wer"] < 0.5
    assert scores["val_attacked_wer"] == 1


def test_validation_finds_more_errors_than_pgd_does_in_as_many_steps(trained, speech):
    module = AdversarialTraining(trained.recognizer, 0.2)
    (scores,) = trainer().validate(module, batches(speech), verbose=False)
    module.validation_attack = PGD(eps=0.2, steps=10, seed=0).resolved([trained]).build(trained)
    (under_pgd,) = trainer().validate(module, batches(speech), verbose=False)
    assert scores["val_attacked_wer"] > under_pgd["val_attacked_wer"] > scores["val_wer"]


def test_diverged_weights_never_replace_the_saved_ones(tiny, speech, tmp_path):
    class Diverge(Callback):
        def on_train_epoch_start(self, trainer, module):
            if trainer.current_epoch == 1:
                tiny.output.weight.data.fill_(torch.nan)

    fit = trainer(max_epochs=3, enable_checkpointing=True, callbacks=[Diverge(), keeper_of(tiny, tmp_path)]).fit
    with pytest.raises(InputError, match="diverged in epoch 2"):
        fit(module_for(tiny), batches(speech), batches(speech))
    assert torch.load(tmp_path / "last.ckpt", weights_only=True)["epoch"] == 0
    assert load_recognizer(str(tmp_path / "model.safetensors")).output.weight.isfinite().all()


def test_a_clip_too_short_for_its_text_is_skipped_and_counted(tiny, speech):
    run = trainer()
    run.fit(module_for(tiny), batches(speech._replace(texts=[("A" * 200,), *speech.texts[1:]])))
    assert run.callback_metrics["skipped_clips"] == 1
    assert run.callback_metrics["train_loss"].isfinite()


@pytest.mark.parametrize(
    ("accelerator", "precision"),
    [
        ("cpu", "bf16-mixed"),
        pytest.param("cuda", "bf16-mixed", marks=pytest.mark.gpu),
        pytest.param("cuda", "16-mixed", marks=pytest.mark.gpu),
    ],
)
def test_every_weight_gets_a_gradient_in_mixed_precision(tiny, speech, accelerator, precision):
    gradients = {}

    class Collect(Callback):
        def on_before_optimizer_step(self, *_):
            gradients.update({name: weight.grad for name, weight in tiny.named_parameters()})

    run = trainer(accelerator=accelerator, devices=1, precision=precision, callbacks=[Collect()])
    run.fit(module_for(tiny), batches(speech))
    assert len(gradients) == len(list(tiny.parameters()))
    assert [name for name, gradient in gradients.items() if gradient is None or not gradient.any()] == []


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_bf16_trains_on_a_cpu_limited_to_avx2(manifest, tmp_path, repository, cell):
    command = [sys.executable, repository / "train.py", "--data", manifest, "--out", tmp_path / "run", "--epochs", "1"]
    command += ["--trainer.precision", "bf16-mixed", "--trainer.accelerator", "cpu", "--network.hidden_size", "8"]
    command += ["--steps", "1", "--adversary.validation_steps", "1", "--network.rnn_type", cell]
    limited = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
    finished = subprocess.run(command, env=limited | {"PYTHONPROFILEIMPORTTIME": "1"}, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert ("numba" in finished.stderr) == (cell == "lstm")  # it is slow to import
    assert load_recognizer(str(tmp_path / "run" / "model.safetensors")).output.weight.isfinite().all()
    assert "nan" not in (tmp_path / "run" / "metrics.csv").read_text()
