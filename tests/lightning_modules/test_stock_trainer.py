"""The public modules under a Trainer that mishear did not make."""

import csv
import re
import subprocess
import sys

import pytest
import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from torch.nn.utils import parameters_to_vector

import mishear as api
from mishear.attacks import FGSM, PGD, Adam
from mishear.datamodules import MixingConfig, MixtureDataModule, SpeechDataModule
from mishear.datamodules.training_audio import training_audio
from mishear.lightning_modules import (
    AdversarialTraining,
    AdversaryConfig,
    OptimizerConfig,
    RobustnessEvaluation,
    SeparationChainAttack,
    SeparatorTraining,
)
from mishear.models.alphabet import ENGLISH_LABELS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
BRIEF = {"attack": PGD(steps=1), "adversary": AdversaryConfig(validation_steps=1)}


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.frames = torch.nn.Conv1d(1, 8, kernel_size=400, stride=160)
        self.dropout, self.letters = torch.nn.Dropout(0.3), torch.nn.Linear(8, 29)

    def forward(self, samples):
        return self.letters(self.dropout(self.frames(100 * samples[:, None]).relu().mT))


@pytest.fixture
def trainer(tmp_path):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu", "logger": False}
    return lambda **options: Trainer(**quiet | {"default_root_dir": tmp_path, "max_epochs": 1} | options)


def weights(model):
    return parameters_to_vector(model.parameters()).detach()


def test_loggers_early_stopping_and_checkpoints_work_and_the_checkpoint_is_a_recogniser(
    trainer, tiny, manifest, mishear, tmp_path
):
    best, logger = ModelCheckpoint(monitor="val_score", save_last=True), CSVLogger(tmp_path)
    callbacks = [best, EarlyStopping("val_score", min_delta=10, patience=1)]
    run = trainer(max_epochs=9, callbacks=callbacks, logger=logger, log_every_n_steps=1)
    run.fit(module := AdversarialTraining(tiny, eps=0.2, **BRIEF), SpeechDataModule(manifest, batch_size=1))
    assert run.current_epoch == 2
    rows = list(csv.DictReader((tmp_path / "lightning_logs" / "version_0" / "metrics.csv").read_text().splitlines()))
    for name, count in ("train/loss", 4), ("train/audio_per_second", 4), ("val_attacked_wer", 2), ("train_loss", 2):
        assert sum(float(row[name] or 0) > 0 for row in rows) == count
    assert [float(row["train/eps"]) for row in rows if row["train/eps"]] == pytest.approx(
        [n / 60 for n in (1, 2, 3, 4)]
    )

    run.save_checkpoint(path := tmp_path / "mine.ckpt")
    again = AdversarialTraining.load_from_checkpoint(path)
    assert (again.eps, again.inner_attack.steps, again.adversary) == (0.2, 1, module.adversary)
    assert torch.equal(weights(again), weights(tiny)) and torch.equal(weights(api.load(path)), weights(tiny))
    assert AdversarialTraining.load_from_checkpoint(path, eps=0.5).inner_attack.eps == 0.5
    scoring = [
        "evaluate",
        "--recognizer",
        best.best_model_path,
        "--data",
        manifest,
        "--eps",
        0,
        "--out",
        tmp_path / "r",
    ]
    assert "trained on the audio of 2 of these 3" in mishear(*scoring, status=2).err
    assert "WER %" in mishear(*scoring, "--split", "validation").out


@pytest.mark.parametrize("weights_only", [False, True])
def test_a_stock_checkpoint_holds_the_averaged_weights(trainer, tiny, manifest, weights_only):
    steps, saved = [], ModelCheckpoint(save_weights_only=weights_only)

    class Record(Callback):
        def on_train_batch_end(self, *_):
            steps.append(weights(tiny))

    module = AdversarialTraining(tiny, eps=0, optimizer=OptimizerConfig(average=0.9))
    trainer(callbacks=[Record(), saved]).fit(module, SpeechDataModule(manifest, batch_size=1))
    assert not torch.allclose(*steps)
    torch.testing.assert_close(weights(api.load(saved.best_model_path)), (steps[0] + steps[1]) / 2)


def test_a_users_own_network_keeps_its_dropout_and_is_given_again_to_load(trainer, manifest, tmp_path):
    model = api.CtcModule(Network(), ENGLISH_LABELS)
    before, run = weights(model), trainer(enable_checkpointing=False)
    run.fit(AdversarialTraining(model, eps=0.1, **BRIEF), SpeechDataModule(manifest))
    assert model.network.dropout.p == 0.3 and 0 < (weights(model) - before).abs().max() < 1e-4
    run.save_checkpoint(path := tmp_path / "own.ckpt")
    again = AdversarialTraining.load_from_checkpoint(path, recognizer=api.CtcModule(Network(), ENGLISH_LABELS))
    assert torch.equal(weights(again), weights(model))
    for load in AdversarialTraining.load_from_checkpoint, api.load:
        with pytest.raises(api.InputError, match="your own class"):
            load(path)
    api.train(model, manifest, eps=0, epochs=1)
    assert model.network.dropout.p == 0.3


def test_setting_one_of_the_optimisers_fields_keeps_the_rate_that_suits_the_model(tiny):
    own = api.CtcModule(Network(), ENGLISH_LABELS)
    for optimizer in None, {"average": 0.9}, OptimizerConfig(average=0.9):
        rates = [
            AdversarialTraining(model, 0.1, "fgsm", optimizer=optimizer).optimizer_settings.lr for model in (own, tiny)
        ]
        assert rates == [2e-5, 1e-3]


def test_after_fitting_the_trainer_tests_the_average_and_keeps_none_of_the_modules_callbacks(trainer, tiny, manifest):
    run, data = trainer(callbacks=[best := ModelCheckpoint()]), SpeechDataModule(manifest, {"batch_size": 1})
    before = list(run.callbacks)
    run.fit(module := AdversarialTraining(tiny, eps=0, optimizer={"average": 0.9}), data)
    run.validate(module, data, ckpt_path="best", verbose=False)
    assert torch.equal(weights(tiny), weights(api.load(best.best_model_path))) and run.callbacks == before


def test_batch_norm_stays_fixed_in_a_module_that_is_loaded_or_set_to_train(trainer, manifest):
    run = trainer(callbacks=[best := ModelCheckpoint()], overfit_batches=1)
    run.fit(AdversarialTraining("ds2-sample", eps=0.1, **BRIEF), SpeechDataModule(manifest))
    model = AdversarialTraining.load_from_checkpoint(best.best_model_path).eval().train().recognizer
    assert model.dropout.training and not model.output_norm.training


@pytest.mark.parametrize("steps", [2, 4, 5])
def test_a_trainer_that_resumes_gets_the_batches_that_were_left(trainer, tiny, tmp_path, steps):
    def ids_in_order(checkpoint=None):
        seen, saving = [], ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)

        class Record(Callback):
            def on_train_batch_start(self, trainer, module, batch, index):
                seen.extend(batch.ids)

        run = trainer(max_epochs=2, callbacks=[Record(), saving], num_sanity_val_steps=0, limit_val_batches=1)
        run.fit(
            AdversarialTraining(tiny, eps=0), SpeechDataModule("sample", batch_size=1, limit=4), ckpt_path=checkpoint
        )
        return seen

    whole = ids_in_order()
    assert whole[:4] != whole[4:] and ids_in_order(tmp_path / f"step={steps}.ckpt") == whole[steps:]


def test_a_loader_of_plain_pairs_is_told_what_to_yield(trainer, tiny):
    with pytest.raises(api.InputError, match=r"Batch\.of"):
        trainer().fit(AdversarialTraining(tiny, eps=0), torch.utils.data.DataLoader([(torch.zeros(800), "a")]))


def test_a_text_that_cannot_be_spelled_is_named_before_the_first_step(trainer, tiny, utterances):
    data = SpeechDataModule([(utterances[0].path, "go"), (utterances[1].path, "ж"), (utterances[2].path, "go")])
    with pytest.raises(api.InputError, match="cannot spell 'ж'"):
        (run := trainer()).fit(AdversarialTraining(tiny, eps=0), data)
    assert run.global_step == 0


@pytest.mark.filterwarnings("error:You have overridden")
def test_a_separator_trains_and_its_checkpoint_is_a_separator(trainer):
    data = MixtureDataModule("sample", mixing=MixingConfig(steps_per_epoch=1, batch_size=1, seconds=0.5), limit=3)
    run = trainer(callbacks=[best := ModelCheckpoint(monitor="val_score")], limit_val_batches=1, num_sanity_val_steps=0)
    run.fit(module := SeparatorTraining("convtasnet-small"), data)
    assert not torch.equal(weights(module), weights(api.load_separator("convtasnet-small")))
    for again in SeparatorTraining.load_from_checkpoint(best.best_model_path), api.load_separator(best.best_model_path):
        assert torch.equal(weights(again), weights(module))


def test_an_evaluation_logs_the_jobs_figures_and_writes_nothing(trainer, manifest, tmp_path):
    before, module = set(tmp_path.rglob("*")), RobustnessEvaluation("ds2-an4", FGSM(threat="snr", eps=25))
    (logged,) = trainer(enable_checkpointing=False).test(module, SpeechDataModule(manifest), verbose=False)
    report = api.evaluate("ds2-an4", manifest, attack="fgsm", threat="snr", eps=[0, 25])
    assert module.report.results == report.results and module.report.checks == report.checks
    clean, attacked = report.cells
    assert logged["test_wer/25 dB"] == pytest.approx(attacked.wer) and logged["test_wer/clean"] < attacked.wer
    assert logged["test_words_lost/clean"] == pytest.approx(clean.words_lost) and set(tmp_path.rglob("*")) == before


def test_the_chain_attack_keeps_audio_that_gives_its_rows(trainer, chain):
    module = SeparationChainAttack(chain.separator, chain.recognizer, Adam(steps=2), save_audio=True)
    trainer().test(module, MixtureDataModule("sample", test_split="validation", limit=1), verbose=False)
    clean, attacked = module.report.results
    assert (attacked.threat, attacked.objective) == ("unbounded", "same-words") and clean.si_sdri_db > 3
    (heard,) = chain.transcribe(api.Waveforms.from_clips([module.audio.read(attacked.audio)]))
    assert sorted(heard) == sorted(attacked.hypotheses) and attacked.snr_db > 10


def test_the_example_of_a_stock_trainer_runs_under_ddp(repository, tmp_path):
    command = [sys.executable, repository / "examples" / "stock_trainer.py", "--epochs=1", "--devices=2", "--limit=3"]
    job = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert job.returncode == 0, job.stderr
    lines = re.findall(r"(\S+): WER ([\d.]+)% clean, ([\d.]+)% attacked, on (\d+) clips", job.stdout)
    assert [(name.rpartition(".")[2], count) for name, *_, count in lines] == [("ds2-sample", "3"), ("ckpt", "3")]
    alone = api.evaluate("ds2-sample", "sample", attack=PGD(steps=10), eps=0.3, limit=3, checks=0)
    assert lines[0][2] == f"{100 * alone.cells[0].wer:.1f}"


def test_a_run_saves_a_users_own_network_whose_weights_another_of_its_class_takes(manifest, tmp_path):
    model, again = (api.CtcModule(Network(), ENGLISH_LABELS) for _ in range(2))
    before = weights(model)
    api.train(model, manifest, eps=0, epochs=1, out=tmp_path / "run")
    again.restore(path := tmp_path / "run" / "model.safetensors")
    assert torch.equal(weights(again), weights(model)) and not torch.equal(weights(model), before)
    with pytest.raises(api.InputError, match="trained on the audio"):
        api.evaluate(again, manifest, eps=0)
    with pytest.raises(api.InputError, match="holds a CtcModule of your own"):
        api.load(path)
    with pytest.raises(api.InputError, match="lacks the weight"):
        api.load("ds2-sample").restore(path)


def test_a_recogniser_with_a_format_of_its_own_is_saved_in_that_and_read_back_after_a_resume(manifest, tmp_path):
    class InNumpy(api.CtcModule):
        def save(self, path, training_audio=None):
            weights(self).numpy().tofile(path.with_suffix(".raw"))

        def restore(self, path):
            stored = torch.from_file(str(path.with_suffix(".raw")), size=len(weights(self)))
            torch.nn.utils.vector_to_parameters(stored, self.parameters())

    model, again = (InNumpy(Network(), ENGLISH_LABELS) for _ in range(2))
    api.train(model, manifest, eps=0, epochs=1, out=tmp_path / "run")
    stored = tmp_path / "run" / "model.raw"
    assert stored.read_bytes() == weights(model).numpy().tobytes()
    api.train(again, manifest, eps=0, epochs=1, out=tmp_path / "run", resume=True)
    assert torch.equal(weights(again), weights(model))


def test_a_saved_model_keeps_its_mask_and_what_it_trained_on(manifest, tmp_path):
    model, again = (api.CtcModule(Network(), ENGLISH_LABELS) for _ in range(2))
    for own in model, again:
        own.register_buffer("mask", torch.nn.Transformer.generate_square_subsequent_mask(3))
    api.train(model, manifest, eps=0, epochs=1).save(path := str(tmp_path / "own.safetensors"))
    again.restore(path)
    assert len(training_audio(again)) == 2
    with pytest.raises(api.InputError, match="is not a file"):
        again.restore(tmp_path)
