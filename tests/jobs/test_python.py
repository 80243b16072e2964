"""The jobs as functions."""

import inspect
import os
import re
import runpy
import signal
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn.utils import parameters_to_vector

import mishear as api
from mishear.attacks import FGSM, PGD
from mishear.core.audio import encode_wav, read_audio, resample
from mishear.lightning_modules import AdversarialTraining
from mishear.models.deepspeech2.network import DeepSpeech2
from mishear.run_files.history import read_history

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
BRIEF = {"steps": 1, "adversary": {"validation_steps": 1}, "loader": {"batch_size": 1}}


@pytest.fixture
def pairs(utterances):
    return [(read_audio(utterance.path), utterance.texts[0]) for utterance in utterances]


def weights(model):
    return parameters_to_vector(model.parameters()).detach()


@pytest.mark.parametrize("name", ["train", "evaluate", "attack", "transfer"])
def test_a_job_has_a_type_and_a_sentence_for_each_argument(name):
    parameters, text = inspect.signature(job := getattr(api, name)).parameters.values(), inspect.getdoc(job)
    assert len(parameters) > 15 and all(own.annotation is not own.empty for own in parameters)
    assert [own.name for own in parameters if f"\n    {own.name}: " not in text] == []


def test_without_out_no_job_writes_or_prints_anything(pairs, tiny, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MISHEAR_CACHE", str(tmp_path))
    monkeypatch.delattr(tempfile, "mkdtemp")
    assert api.attack("ds2-an4", pairs[0][0].numpy(), attack=FGSM(eps=0.3), survive="noise").result.snr_db < 15
    assert api.evaluate("ds2-an4", pairs, attack=FGSM(), eps=np.array([0, 0.3]), checks=0).cells[1].wer > 0.2
    assert api.train(tiny, pairs, epochs=1, **BRIEF) is tiny
    assert list(tmp_path.iterdir()) == [] and capfd.readouterr() == ("", "")
    with pytest.raises(api.InputError, match="trained on the audio of 2 of these 3"):
        api.evaluate(tiny, pairs, eps=0)


def test_train_returns_the_best_epochs_weights_with_or_without_a_folder(manifest, tmp_path, monkeypatch):
    seen = []

    def worsening(self):
        seen.append(weights(self))
        self.log("val_score", float(self.current_epoch))

    monkeypatch.setattr(AdversarialTraining, "on_validation_epoch_end", worsening)
    saved, unsaved = (api.train("ds2-sample", manifest, epochs=2, out=out, **BRIEF) for out in (tmp_path / "run", None))
    assert not torch.equal(seen[0], seen[1]) and not any(module.training for module in saved.modules())
    assert all(torch.equal(weights(model), seen[0]) for model in (saved, unsaved, api.load(saved.name)))


def test_a_run_from_python_has_the_commands_settings_and_results(mishear, manifest, tmp_path, read_rows):
    attack = PGD(threat="snr", eps=30, steps=2, relative_step_size=0.5, restarts=2, random_start=False, seed=5)
    api.evaluate(api.load("ds2-an4"), manifest, attack=attack, checks=0, save_audio=True, out=tmp_path / "python")
    mishear("evaluate", "--config", tmp_path / "python" / "config.yaml", "--out", tmp_path / "command")
    assert read_rows(tmp_path / "python") == read_rows(tmp_path / "command")
    assert {(row["eps"], row["step_size"], row["restarts"]) for row in read_rows(tmp_path / "command")} == {
        (0, 0.5, 2),
        (30, 0.5, 2),
    }
    replayed = api.transfer(tmp_path / "python", {"again": api.load("ds2-an4")})
    assert sorted(row.hypotheses for row in replayed.results) == sorted(
        r["hypotheses"] for r in read_rows(tmp_path / "python")
    )


def test_an_attack_object_overrides_a_config_and_is_held_against_a_run_that_resumes(manifest, tmp_path):
    (config := tmp_path / "c.yaml").write_text(
        "attack: apgd\nsteps: 3\nthreat: linf\neps: [0.001]\nchecks: 0\nlimit: 1"
    )
    attack, options = PGD(steps=1, threat="snr", eps=30), {"out": tmp_path / "run", "resume": True}
    cells = api.evaluate("ds2-sample", manifest, attack=attack, config=config, **options).cells
    assert [(cell.attack, cell.threat, cell.steps, cell.eps) for cell in cells] == [
        ("pgd", "snr", 1, e) for e in (0, 30)
    ]
    for change in {"steps": 2}, {"eps": 20}, {"seed": 1}, {"random_start": False}:
        with pytest.raises(api.InputError, match="cannot resume"):
            api.evaluate("ds2-sample", manifest, attack=replace(attack, **change), **options)


def test_train_changes_only_its_models_weights_and_can_be_called_again(pairs, manifest, tmp_path):
    model, state = api.load("ds2-sample"), torch.get_rng_state()
    with pytest.raises(api.InputError, match="cannot spell"):
        api.train(model, [(audio, "ж") for audio, _ in pairs])
    assert model.dropout.p == 0 and not any(module.training for module in model.modules())
    for _ in range(2):
        api.train(model, manifest, epochs=1, out=tmp_path / "run", resume=True, **BRIEF)
    assert torch.equal(torch.get_rng_state(), state) and len(read_history(tmp_path / "run" / "metrics.csv")) == 1


def test_a_recipe_and_an_attack_object_give_trainings_settings(manifest, tmp_path):
    api.train(
        "ds2-sample", manifest, config="fast", attack=PGD(threat="snr", eps=30, steps=2), epochs=1, out=tmp_path / "run"
    )
    config = yaml.safe_load((tmp_path / "run" / "config.yaml").read_text())
    assert [config[key] for key in ("attack", "threat", "eps", "steps")] == ["pgd", "snr", 30, 2]
    assert (config["adversary"]["collapse_rise"], config["trainer"]["max_epochs"]) == (0.15, 1)
    assert read_history(tmp_path / "run" / "metrics.csv")[0]["attack_snr_db"] == pytest.approx(30, abs=1)


def test_attack_takes_samples_at_another_rate(pairs):
    (clip, text), options = pairs[2], {"attack": "fgsm", "survive": "noise"}
    outcome = api.attack("ds2-an4", resample(clip, 16000, 44100), sample_rate=44100, **options)
    assert outcome.before == text and abs(len(outcome.audio) - len(clip)) <= 1


@pytest.mark.parametrize("by_signal", [True, False])
@pytest.mark.parametrize("job", ["train", "evaluate"])
def test_ctrl_c_is_a_keyboard_interrupt_and_still_works_afterwards(manifest, tmp_path, monkeypatch, job, by_signal):
    loss, earlier = DeepSpeech2.loss, signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupted(*arguments):
        if torch.is_grad_enabled():
            monkeypatch.setattr(DeepSpeech2, "loss", loss)
            os.kill(os.getpid(), signal.SIGINT) if by_signal else signal.default_int_handler(signal.SIGINT, None)
        return loss(*arguments)

    monkeypatch.setattr(DeepSpeech2, "loss", interrupted)
    try:
        with pytest.raises(KeyboardInterrupt):
            getattr(api, job)("ds2-sample", manifest, attack="fgsm", eps=0.1, out=tmp_path / "run")
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, earlier)


def test_a_flag_may_have_dashes_and_its_value_keeps_its_own(mishear):
    flags = ["--skip-bad", "--loader.batch-size=3", "--out", "my-run", "--target=a-b", "--print-config"]
    config = yaml.safe_load(mishear("evaluate", *flags).out)
    assert [config["skip_bad"], config["loader"]["batch_size"], config["out"], config["target"]] == [
        True,
        3,
        "my-run",
        ["a-b"],
    ]


def test_both_commands_log_to_tensorboard(mishear, tiny_training, manifest, tmp_path, read_summary):
    def curve(run, name):
        events = EventAccumulator(str(tmp_path / run / "tensorboard")).Reload()
        return [event.value for event in events.Scalars(name)]

    mishear(*tiny_training, "--limit", 2, "--tensorboard", "--out", tmp_path / "train")
    history = read_history(tmp_path / "train" / "metrics.csv")
    assert curve("train", "val_loss") == pytest.approx([epoch["val_loss"] for epoch in history], abs=1e-5)
    assert len(curve("train", "train/loss")) == 4
    scoring = ["--recognizer", "ds2-an4", "--data", manifest, "--attack", "fgsm", "--eps", 0, 0.3, "--checks", 0]
    mishear("evaluate", *scoring, "--tensorboard", "--out", tmp_path / "scores")
    expected = [float(cell["wer"]) for cell in read_summary(tmp_path / "scores")]
    assert curve("scores", "eval/ds2-an4/wer") == pytest.approx(expected, abs=1e-5)


def test_python_gets_the_commands_checks_and_its_model_back_unchanged(trained, manifest):
    model = trained.recognizer.train()
    api.evaluate({"mine": model}, manifest, eps=0, beam=4)
    assert model.decoder is None and all(module.training for module in model.modules())
    for call, cause in [
        (lambda: api.evaluate(model, manifest, epz=1), "no option epz; did you mean eps"),
        (lambda: api.evaluate(model, manifest, steps="many"), "steps cannot be 'many'"),
        (lambda: api.evaluate(model, manifest, resume=True), "need the run's folder"),
        (lambda: api.evaluate([model, api.load("ds2-an4")], manifest), "two models are named"),
        (lambda: api.evaluate(torch.nn.Identity(), manifest), "CtcModule"),
        (lambda: api.evaluate(api.CtcModule(torch.nn.Identity(), "_ABC "), manifest, eps=0), r"returned \(1, \d+\)"),
        (lambda: api.attack(model, torch.zeros(2, 100).numpy()), "shape"),
    ]:
        with pytest.raises(api.InputError, match=cause):
            call()


def test_the_python_guide_runs(repository, pairs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("speech.wav").write_bytes(encode_wav(pairs[0][0]))
    exec(
        "\n".join(re.findall(r"```python\n(.*?)```", (repository / "docs" / "python.md").read_text(), re.DOTALL)),
        names := {},
    )
    assert names["outcome"].before == pairs[0][1] != names["outcome"].after
    assert names["changed"].shape == names["audio"].shape and not torch.equal(names["changed"], names["audio"])
    assert "WER %" in capsys.readouterr().out
    assert [cell.failures for cell in names["report"].cells] == [0, 0]
    assert names["report"].cells[1].wer > names["report"].cells[0].wer


def test_the_example_of_an_own_module_lowers_its_loss_under_attack(repository, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["own_module.py", "--steps=8", "--limit=3"])
    runpy.run_path(str(repository / "examples" / "own_module.py"), run_name="__main__")
    before, after = map(float, re.search(r"from (\S+) to (\S+)", capsys.readouterr().out).groups())
    assert after < 0.7 * before
