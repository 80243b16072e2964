import shutil

import jiwer
import numpy as np
import pytest
import soundfile
import torch

from mishear.core.audio import read_audio
from mishear.core.signals import Waveforms
from mishear.models.catalog import SHIPPED
from mishear.models.deepspeech2.network import DeepSpeech2
from mishear.scoring.error_rates import word_errors

CONTRACT_KEYS = {"id", "recognizer", "attack", "threat", "eps", "references", "hypotheses", "feature_hypotheses"}
CONTRACT_KEYS |= {"target", "snr_db", "audio", "clean_audio", "format_version"}


@pytest.fixture
def evaluate(mishear, manifest, tmp_path):
    def run(*options, models=("ds2-an4",), out=tmp_path / "run"):
        return mishear(
            "evaluate",
            "--recognizer",
            *models,
            "--data",
            manifest,
            "--out",
            out,
            "--attack",
            "pgd",
            "--checks",
            0,
            *options,
        ).out

    return run


def test_ds2_an4_meets_its_published_wer(mishear, an4, tmp_path, read_summary):
    mishear("evaluate", "--recognizer", "ds2-an4", "--data", an4, "--eps", 0, "--out", tmp_path)
    (cell,) = read_summary(tmp_path)
    assert int(cell["utterances"]) == 130
    assert float(cell["wer"]) <= 0.09


def test_large_budgets_destroy_the_transcript(evaluate, tmp_path, read_summary):
    evaluate("--attack", "auto", "--eps", 1, 10, "--steps", 20, out=(tmp_path := tmp_path / "run"))
    assert min(float(cell[key]) for cell in read_summary(tmp_path) for key in ("feature_wer", "wer")) >= 0.95


@pytest.mark.figures
def test_a_sweep_fills_the_run_folder_and_prints_what_it_recorded(evaluate, reference, tmp_path, read_rows):
    models, folder = ["ds2-an4", str(reference / "v2_bilstm.pth")], tmp_path / "run"
    table = evaluate("--eps", 0.3, 0, "--steps", 3, "--details", models=models)
    results = read_rows(folder)
    assert len({(row["id"], row["recognizer"], row["eps"]) for row in results}) == len(results) == 12
    assert all(row.keys() >= CONTRACT_KEYS for row in results)
    assert all((row["snr_db"] is None) == (row["eps"] == 0) for row in results)
    assert all(row["audio"] for row in results)  # each is among the three worst
    for name in ("error_rates.png", "spectrogram.png"):
        assert (folder / "figures" / name).read_bytes().startswith(b"\x89PNG")

    def wer(model, eps, key):
        own = [row for row in results if (row["recognizer"], row["eps"]) == (model, eps)]
        return f"{100 * jiwer.wer([row['references'][0] for row in own], [row[key][0] for row in own]):.1f}"

    for model, label in zip(models, ["ds2-an4", "v2_bilstm"], strict=True):
        line = next(line for line in table.partition("\nWER %")[2].splitlines() if line.startswith(label))
        expected = [
            wer(model, 0, "hypotheses"),
            wer(model, 0.3, "feature_hypotheses"),
            "/",
            wer(model, 0.3, "hypotheses"),
        ]
        assert line.removeprefix(label).split() == expected
    assert float(wer("ds2-an4", 0.3, "hypotheses")) > float(wer("ds2-an4", 0, "hypotheses"))


@pytest.mark.parametrize(("threat", "eps"), [("relative-spectrogram", 0.5), ("relative-audio", 0.5), ("linf", 0.002)])
def test_the_saved_audio_gives_the_reported_text_and_snr(evaluate, mishear, tmp_path, threat, eps, read_rows):
    evaluate("--threat", threat, "--eps", eps, "--steps", 3, "--save_audio")
    for row in read_rows(tmp_path / "run"):
        path = tmp_path / "run" / row["audio"]
        assert mishear("transcribe", path, "--recognizer", "ds2-an4").out == f"{path}\t{row['hypotheses'][0]}\n"
        assert soundfile.info(path).subtype == "PCM_16"
        clean, attacked = soundfile.read(tmp_path / "run" / row["clean_audio"])[0], soundfile.read(path)[0]
        assert row["snr_db"] == pytest.approx(10 * np.log10(np.sum(clean**2) / np.sum((attacked - clean) ** 2)))
        assert (row["feature_hypotheses"] is None) == (threat != "relative-spectrogram")
        assert (row["threat"], row["steps"], row["step_size"]) == (threat, 3, pytest.approx(2.5 / 3))


def test_a_change_below_one_16_bit_step_is_reported_as_lost(evaluate, tmp_path, read_rows):
    table = evaluate("--threat", "linf", "--eps", 1e-6, "--attack", "fgsm")
    assert [(row["lost_in_rounding"], row["snr_db"]) for row in read_rows(tmp_path / "run")] == [(True, None)] * 3
    assert "rounding erased the change in 3 of 3" in table


def test_nan_gradients_are_counted_and_never_scored(evaluate, tmp_path, monkeypatch, read_summary):
    loss = DeepSpeech2.loss
    monkeypatch.setattr(DeepSpeech2, "loss", lambda *arguments: (own := loss(*arguments)) + torch.sqrt(0 * own))
    table = evaluate("--eps", 0.3, "--steps", 2)
    (cell,) = read_summary(tmp_path / "run")
    assert (cell["failures"], cell["wer"], cell["feature_wer"]) == ("3", "", "")
    assert "the attack failed on 3 of 3" in table


def test_a_targeted_attack_reports_exact_hits(evaluate, tmp_path, read_rows, read_summary):
    evaluate("--target", "yes", "--threat", "linf", "--eps", 0, 0.02, "--steps", 25)
    hits = [row["hypotheses"] == ["YES"] for row in read_rows(tmp_path / "run") if row["eps"]]
    clean, attacked = read_summary(tmp_path / "run")
    assert float(attacked["target_hit_rate"]) == pytest.approx(sum(hits) / 3, abs=1e-5)
    assert float(attacked["target_hit_rate"]) > float(clean["target_hit_rate"])
    assert float(attacked["target_wer"]) < float(clean["target_wer"])


def test_a_runs_config_repeats_it(evaluate, mishear, tmp_path, read_rows):
    evaluate("--eps", 0.1, "--steps", 2, "--save_audio", "--limit", 1)
    mishear("evaluate", "--config", tmp_path / "run" / "config.yaml", "--out", tmp_path / "again")
    assert read_rows(tmp_path / "again") == read_rows(tmp_path / "run")


def test_the_step_size_follows_the_steps_when_a_config_is_used_again(evaluate, mishear, tmp_path, read_rows):
    evaluate("--eps", 0)
    mishear(
        "evaluate", "--config", tmp_path / "run/config.yaml", "--eps", 0.1, "--steps", 2, "--out", tmp_path / "again"
    )
    assert {row["step_size"] for row in read_rows(tmp_path / "again")} == {1.25}


def test_a_config_may_give_one_model_and_one_budget(mishear, manifest, tmp_path, read_rows):
    (tmp_path / "c.yaml").write_bytes(b"\xef\xbb\xbfrecognizer: ds2-an4\r\neps: 1e-2\r\nsteps: 1\r\nchecks: 0\r\n")
    mishear(
        "evaluate", "--config", tmp_path / "c.yaml", "--data", manifest, "--out", tmp_path / "run", "--target", "null"
    )
    assert {(row["recognizer"], row["eps"], row["target"]) for row in read_rows(tmp_path / "run")} == {
        ("ds2-an4", 0.01, "null")
    }


def test_mixed_precision_attacks_as_hard(evaluate, trained, tmp_path, read_rows):
    def loss_after_attack(precision):
        folder = tmp_path / precision
        evaluate("--eps", 0.3, "--steps", 2, "--save_audio", "--trainer.precision", precision, out=folder)
        audio = Waveforms.from_clips([read_audio(folder / row["audio"]) for row in read_rows(folder)])
        return trained.loss(audio, [row["references"] for row in read_rows(folder)]).sum().item()

    assert loss_after_attack("bf16-mixed") == pytest.approx(loss_after_attack("32-true"), rel=0.1)


@pytest.mark.figures
def test_odd_names_stay_text_and_inside_the_folder(evaluate, tmp_path, monkeypatch, read_rows, read_summary):
    monkeypatch.chdir(tmp_path)
    models = ["=SUM($\\x$).safetensors", f"../{tmp_path.name}/_m.safetensors"]
    for name in models:
        shutil.copyfile(SHIPPED["ds2-an4"], name)
    evaluate("--eps", 0.1, "--steps", 1, "--save_audio", models=models)
    assert [cell["recognizer"] for cell in read_summary(tmp_path / "run")] == [f"'{models[0]}", models[1]]
    saved = {(tmp_path / "run" / row["audio"]).resolve() for row in read_rows(tmp_path / "run")}
    assert sum(path.is_relative_to(tmp_path / "run" / "audio") for path in saved) == 6


def test_the_worst_utterances_keep_their_audio_and_most_others_do_not(mishear, an4, tmp_path, read_rows):
    options = ["--limit", 30, "--eps", 0.3, "--attack", "fgsm", "--checks", 0, "--loader.batch_size", 8]
    mishear("evaluate", "--recognizer", "ds2-an4", "--data", an4, *options, "--out", tmp_path)
    rows = read_rows(tmp_path)
    errors = {row["id"]: word_errors(row["references"], row["hypotheses"]) for row in rows}
    kept = [row for row in rows if row["audio"]]
    assert sorted(errors[row["id"]] for row in kept)[-3:] == sorted(errors.values())[-3:]
    assert len(kept) < 12
    named = {tmp_path / row[key] for row in kept for key in ("audio", "clean_audio")}
    assert set(tmp_path.rglob("*.wav")) == named


def test_transcribe_prints_files_of_different_lengths_in_their_order_and_as_if_alone(mishear, utterances):
    files = [utterances[index].path for index in (0, 1, 2, 0)]
    alone = [mishear("transcribe", file, "--recognizer", "ds2-an4").out for file in files]
    assert mishear("transcribe", *files, "--recognizer", "ds2-an4").out == "".join(alone) and len(set(alone)) == 3
