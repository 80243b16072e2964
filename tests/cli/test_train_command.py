import csv
import signal
import subprocess
import sys
from functools import partial

import pytest
import torch
import yaml

from mishear.jobs.settings import RECIPES
from mishear.lightning_modules.adversarial_training import AdversarialTraining
from mishear.models.catalog import load_recognizer
from mishear.run_files.config import read_config

SMALL = ["--network.conv_channels", 2, "--network.rnn_layers", 1, "--network.hidden_size", 16]
SMALL += ["--steps", 1, "--adversary.validation_steps", 1, "--trainer.accelerator", "cpu"]


def metrics(folder):
    with (folder / "metrics.csv").open() as file:
        return [{name: float(value) for name, value in row.items() if value} for row in csv.DictReader(file)]


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def last_weights(folder):
    state = torch.load(folder / "last.ckpt", weights_only=True)
    return state.get("current_model_state", state["state_dict"])


@pytest.mark.parametrize("recipe", [name for name, path in RECIPES.items() if "task" not in read_config(path)])
def test_every_recipe_trains_on_librispeech_with_a_falling_loss(mishear, test_data, tmp_path, recipe):
    data = test_data / "data" / "LibriSpeech" / "train-clean-5"
    options = ["--limit", 1, "--epochs", 4, "--optimizer.lr", 0.06, "--loader.workers", 0]
    printed = mishear("train", "--config", recipe, "--data", data, "--out", tmp_path, *SMALL, *options)
    assert printed.out == f"{tmp_path / 'model.safetensors'}\n"
    assert files(tmp_path).keys() >= {"config.yaml", "metrics.csv", "last.ckpt", "model.safetensors", "run.json"}
    rows = metrics(tmp_path)
    assert [row["epoch"] for row in rows] == [1, 2, 3, 4]
    assert rows[-1]["train_loss"] < 0.9 * rows[0]["train_loss"]
    assert ("val_attacked_wer" in rows[-1]) == (recipe != "clean")


def test_the_moving_average_is_validated_and_kept_and_does_not_steer(mishear, tiny_training, tmp_path, monkeypatch):
    command, steps, validated = [*tiny_training, "--limit", 2, "--out"], [], []

    def recorder(seen):
        return lambda self, *_: seen.append(torch.nn.utils.parameters_to_vector(self.parameters()).detach())

    monkeypatch.setattr(AdversarialTraining, "on_train_batch_end", recorder(steps))
    monkeypatch.setattr(AdversarialTraining, "on_validation_epoch_start", recorder(validated))
    mishear(*command, tmp_path / "averaged", "--optimizer.average", 0.6)
    early = (steps[0] + steps[1]) / 2
    torch.testing.assert_close(validated, [early, 0.6 * (0.6 * early + 0.4 * steps[2]) + 0.4 * steps[3]])
    first, second = (row["val_score"] for row in metrics(tmp_path / "averaged"))
    kept = load_recognizer(str(tmp_path / "averaged" / "model.safetensors"))
    assert torch.equal(torch.nn.utils.parameters_to_vector(kept.parameters()), validated[second <= first])

    mishear(*command, tmp_path / "plain")
    torch.testing.assert_close(last_weights(tmp_path / "averaged"), last_weights(tmp_path / "plain"), atol=0, rtol=0)


def test_a_resumed_run_equals_an_unbroken_one(mishear, refused, manifest, tmp_path, monkeypatch, capsys):
    command = ["train", "--data", manifest, "--epochs", 3, "--loader.batch_size", 1, *SMALL, "--out"]
    mishear(*command, tmp_path / "whole")
    with monkeypatch.context() as patch:
        patch.setattr(AdversarialTraining, "on_before_zero_grad", lambda self, *_: 0 / (self.global_step - 3))
        with pytest.raises(ZeroDivisionError):
            mishear(*command, tmp_path / "stopped")
    capsys.readouterr()
    assert torch.load(tmp_path / "stopped" / "last.ckpt", weights_only=True)["mishear_format_version"] == 3

    before = files(tmp_path / "stopped")
    assert "--resume" in refused(*command, tmp_path / "stopped")
    assert "eps was 0.1 and is now 0.2" in refused(*command, tmp_path / "stopped", "--resume", "--eps", 0.2)
    assert files(tmp_path / "stopped") == before

    assert "epoch 1/3" not in mishear(*command, tmp_path / "stopped", "--resume").err
    torch.testing.assert_close(last_weights(tmp_path / "stopped"), last_weights(tmp_path / "whole"), atol=0, rtol=0)
    assert [row["train_loss"] for row in metrics(tmp_path / "stopped")] == [
        row["train_loss"] for row in metrics(tmp_path / "whole")
    ]
    finished = files(tmp_path / "stopped")
    mishear("train", "--out", tmp_path / "stopped", "--resume")
    assert files(tmp_path / "stopped") == finished

    (tmp_path / "stopped" / "last.ckpt").write_bytes(finished["last.ckpt"][:999])
    assert "last.ckpt is damaged" in refused(*command, tmp_path / "stopped", "--resume")
    (tmp_path / "stopped" / "last.ckpt").unlink()
    assert "last.ckpt is missing" in refused(*command, tmp_path / "stopped", "--resume")
    last = load_recognizer(str(tmp_path / "whole" / "last.ckpt"))
    assert torch.equal(last.output.weight, last_weights(tmp_path / "whole")["pipeline.recognizer.output.weight"])


@pytest.mark.parametrize(("option", "value"), [("check_val_every_n_epoch", 2), ("max_steps", 3)])
def test_the_final_weights_are_validated_wherever_the_run_ends(mishear, manifest, tmp_path, option, value):
    options = ["--epochs", 3, "--loader.batch_size", 1, f"--trainer.{option}", value]
    mishear("train", "--data", manifest, *SMALL, *options, "--out", tmp_path / "run")
    assert "val_score" in metrics(tmp_path / "run")[-1]


def test_fgsm_training_does_not_inherit_the_recipes_pgd_steps(mishear, refused, manifest, tmp_path):
    assert "takes one step" in refused(
        "train", "--data", manifest, "--attack", "fgsm", "--steps", 3, "--out", tmp_path / "run"
    )
    mishear("train", "--data", manifest, "--attack", "fgsm", "--epochs", 1, "--out", tmp_path / "run")
    config = yaml.safe_load((tmp_path / "run" / "config.yaml").read_text())
    assert (config["attack"], config["steps"], config["step_size"]) == ("fgsm", None, None)


def test_ctrl_c_saves_and_exits_with_the_signals_status(manifest, tmp_path, repository):
    command = [sys.executable, repository / "train.py", "--data", manifest, *SMALL, "--epochs", 500, "--out", "run"]
    allow_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background shell ignores it
    options = {"cwd": tmp_path, "stderr": subprocess.PIPE, "text": True, "preexec_fn": allow_ctrl_c}
    with subprocess.Popen(list(map(str, command)), **options) as job:
        next(line for line in job.stderr if line.startswith("epoch 1/"))
        job.send_signal(signal.SIGINT)
        assert job.stderr.read().splitlines()[-1].startswith("Stopped; --resume")
    assert job.returncode == 130
    assert torch.load(tmp_path / "run" / "last.ckpt", weights_only=True)["global_step"] >= 1


def test_a_runs_config_repeats_it_and_another_seed_does_not(mishear, manifest, tmp_path):
    mishear("train", "--data", manifest, "--epochs", 1, *SMALL, "--out", tmp_path / "first")
    again = ["train", "--config", tmp_path / "first" / "config.yaml", "--out"]
    mishear(*again, tmp_path / "same")
    mishear(*again, tmp_path / "other", "--seed", 1)
    first, same, other = (files(tmp_path / name)["model.safetensors"] for name in ("first", "same", "other"))
    assert first == same != other


def test_fine_tuning_starts_from_an_upstream_checkpoint(mishear, manifest, reference, tmp_path):
    parent = reference / "v3_unigru.ckpt"
    options = ["--epochs", 1, "--steps", 1, "--adversary.validation_steps", 1, "--optimizer.lr", 1e-5]
    mishear("train", "--recognizer", parent, "--data", manifest, "--out", tmp_path / "run", *options)
    before, after = load_recognizer(str(parent)), load_recognizer(str(tmp_path / "run" / "model.safetensors"))
    assert 0 < (after.output.weight - before.output.weight).abs().max() < 1e-4
    assert yaml.safe_load((tmp_path / "run" / "config.yaml").read_text())["network"]["rnn_type"] == "gru"


def test_a_given_validation_set_replaces_the_held_out_one(mishear, refused, manifest, tmp_path):
    command = ["train", "--data", manifest, "--epochs", 1, "--limit", 5, *SMALL, "--out", tmp_path / "run"]
    assert "both the training and the validation" in refused(*command, "--validation", manifest)
    assert "on 3 utterances (0.1 min), validating on 5" in mishear(*command, "--validation", "sample").err


def test_flags_override_a_recipe_wherever_they_stand(mishear):
    printed = mishear("train", "--epochs", 7, "--config", "librispeech", "--trainer.precision", "32", "--print_config")
    config = yaml.safe_load(printed.out)
    assert (config["trainer"]["max_epochs"], str(config["trainer"]["precision"])) == (7, "32")
    assert [config["network"][key] for key in ("conv_channels", "rnn_layers", "hidden_size")] == [32, 5, 1024]


def test_the_default_recipe_is_the_papers_protocol(mishear):
    config = yaml.safe_load(mishear("train", "--print_config").out)
    assert (config["attack"], config["trainer"]["max_epochs"]) == ("pgd", 15)
    assert 15 * config["adversary"]["ramp_share"] == pytest.approx(10, abs=0.01)
