"""Files as earlier format versions wrote them."""

import json
import math
import shutil
from dataclasses import asdict, replace

import pytest
import torch

from mishear.models.catalog import load_recognizer
from mishear.reports.analysis.summary import summarize
from mishear.run_files.facts import read_facts
from mishear.run_files.rows import read_results


@pytest.fixture
def stored(repository, tmp_path):
    return shutil.copytree(repository / "tests" / "stored" / "v1", tmp_path / "v1")


@pytest.mark.parametrize("version", [1, 2])
def test_old_results_open_whole(repository, read_rows, version):
    folder = repository / "tests" / "stored" / f"v{version}" / "evaluate"
    for row, result in zip(read_rows(folder), read_results(folder), strict=True):
        assert row.pop("format_version") == version
        row["eps"] = math.inf if row["eps"] is None else row["eps"]
        assert json.dumps({key: asdict(result)[key] for key in row}) == json.dumps(row)


def test_old_results_are_summarised(stored):
    attacked = summarize(read_results(stored / "evaluate"))[1]
    assert (attacked.target, attacked.wer, attacked.target_wer, attacked.target_hit_rate) == ("go", 0.2, 5.0, 0.0)


def test_an_old_evaluation_config_runs_again(stored, mishear, read_rows, tmp_path):
    mishear("evaluate", "--config", stored / "evaluate" / "config.yaml", "--out", tmp_path / "again")
    for old, new in zip(read_rows(stored / "evaluate"), read_rows(tmp_path / "again"), strict=True):
        assert all(old[key] == new[key] for key in ("id", "eps", "target", "audio"))
        # The sample is Opus, which another decoder read then.
        assert new["snr_db"] == pytest.approx(old["snr_db"], abs=0.6)


def test_an_old_model_loads_and_its_training_resumes(stored, mishear):
    assert load_recognizer(str(stored / "train" / "model.safetensors")).architecture.hidden_size == 2
    progress = mishear("train", "--resume", "--out", stored / "train").err
    assert "epoch 2/2" in progress and "epoch 1/2" not in progress


def test_a_state_with_the_earlier_weight_average_resumes_with_it(repository, mishear, tmp_path):
    folder = shutil.copytree(repository / "tests" / "stored" / "0.7.0" / "averaged", tmp_path / "train")
    old = torch.load(folder / "last.ckpt", weights_only=True)
    mishear("train", "--resume", "--out", folder)
    new, name = torch.load(folder / "last.ckpt", weights_only=True), next(iter(old["state_dict"]))
    assert (old["mishear_format_version"], old["global_step"], new["global_step"]) == (2, 3, 4)
    assert new["mishear_validation_attack"] == "pgd"  # under which its best epoch was chosen
    assert not torch.allclose(old["mishear_average"][0], old["state_dict"][name])
    expected = torch.lerp(old["mishear_average"][0], new["current_model_state"][name], 1 / 4)
    torch.testing.assert_close(new["state_dict"][name], expected)


def test_a_state_from_within_an_epoch_resumes(repository, mishear, tmp_path):
    folder = shutil.copytree(repository / "tests" / "stored" / "v3" / "train", tmp_path / "train")
    stored = read_facts(folder)
    progress = mishear("train", "--resume", "--out", folder).err
    assert "Resuming after 1 epoch(s) and 1 batch(es)" in progress and "epoch 2/2" in progress
    facts = read_facts(folder)
    assert facts == replace(stored, is_finished=True, format_version=2, fingerprints=facts.fingerprints)
    assert "epoch 2/2" not in mishear("train", "--resume", "--out", folder).err  # now by its new fingerprints
