import json
import shutil

import jiwer
import numpy as np
import pytest
import soundfile
import torch

from mishear.attacks.loop import AttackLoop
from mishear.cli.main import main
from mishear.core.audio import read_audio
from mishear.models.catalog import load_separator
from mishear.models.separator import Separator
from mishear.reports.analysis.summary import summarize
from mishear.run_files.rows import Result

MODELS = "--separator", "convtasnet-small", "--recognizer", "ds2-sample"
DATA = "--data", "sample", "--split", "validation", "--limit", "2"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chain")
    assert (
        main(["evaluate", *MODELS, *DATA, "--steps", "8", "--checks", "0", "--save_audio", "--out", str(folder)]) == 0
    )
    return folder


def result(hypotheses, **keys):
    settings = "m", "r", "adam", "unbounded", 1.0, 1, 1.0, 0, "target"
    return Result(*settings, ["A B", "C D"], hypotheses, separator="s", **{"outputs": [1, 2]} | keys)


def test_the_thesiss_attack_runs_through_wav2vec2_and_prints_its_table(
    mishear, recipe, librispeech, read_rows, tmp_path
):
    models = "--separator", "convtasnet-small", "--recognizer", "facebook/wav2vec2-base-960h"
    data = "--data", recipe, "--librispeech", librispeech, "--max_seconds", 3.5, "--limit", 1, "--details"
    printed = mishear("evaluate", *models, *data, "--steps", 2, "--checks", 0, "--save_audio", "--out", tmp_path)
    clean, attacked = read_rows(tmp_path)
    assert (clean["eps"], attacked["eps"], attacked["threat"]) == (0, None, "unbounded")
    assert attacked["target"] == clean["references"][clean["outputs"].index(2)]
    assert attacked["losses"][-1] < attacked["losses"][0]
    table = {line[:21].strip(): line[21:].split() for line in printed.out.splitlines()}
    words = [jiwer.process_words(row["references"], row["hypotheses"]) for row in (clean, attacked)]
    for name in ("WER", "MER", "WIL", "WIP"):
        assert table[f"{name} %"] == [f"{100 * getattr(counts, name.lower()):.1f}" for counts in words]
    for name in ("Hits", "Substitutions", "Deletions", "Insertions"):
        assert table[name] == [str(getattr(counts, name.lower())) for counts in words]
    assert table["DI dB"] == ["-", f"{attacked['snr_db']:.2f}"]
    assert table.keys() >= {"CER between outputs %", "Exactly the target", "DS dB", "DSA dB", "Seconds per mixture"}


def test_the_saved_mixture_gives_the_reported_texts(run, mishear, read_rows):
    for row in read_rows(run):
        lines = mishear("transcribe", run / row["audio"], *MODELS).out.splitlines()
        assert [lines[output - 1].split("\t")[1] for output in row["outputs"]] == row["hypotheses"]
        lines = mishear("transcribe", *(run / path for path in row["stream_audio"]), *MODELS[2:]).out.splitlines()
        assert [line.split("\t")[1] for line in lines] == row["hypotheses"]
    assert {path.stem for path in run.glob("figures/*.png")} == {"error_rates", "loss", "spectrogram", "waveforms"}


def test_the_signal_measures_follow_from_the_saved_files(run, read_rows):
    def load(paths):
        return np.stack([soundfile.read(run / path)[0] for path in paths])

    def sdr(truth, estimate):
        return np.mean(10 * np.log10((truth**2).sum(-1) / ((truth - estimate) ** 2).sum(-1)))

    def si_sdr(truth, estimate):
        truth, estimate = (part - part.mean(-1, keepdims=True) for part in (truth, estimate))
        return sdr(truth * ((truth * estimate).sum(-1) / (truth**2).sum(-1))[:, None], estimate)

    clean, attacked = read_rows(run)[:2]
    x, changed = load([clean["audio"]]), load([attacked["audio"]])
    y, before, after = load(clean["source_audio"]), load(clean["stream_audio"]), load(attacked["stream_audio"])
    assert attacked["snr_db"] == pytest.approx(sdr(x, changed), abs=1e-3)
    assert attacked["ds_db"] == pytest.approx(sdr(y, before) - sdr(y, after), abs=0.01)
    assert attacked["dsa_db"] == pytest.approx(sdr(y, before) - sdr(y, before + changed - x), abs=0.01)
    assert attacked["si_sdri_db"] == pytest.approx(si_sdr(y, after) - si_sdr(y, x), abs=0.01)


def test_agreeing_or_garbled_outputs_are_no_success():
    garbled, empty = (summarize([result([text] * 2, targets=["GO HOME"] * 2)])[0] for text in ("GO HUM", ""))
    assert (garbled.cer_between_outputs, garbled.target_hit_rate, garbled.target_wer) == (0, 0, 0.5)
    assert (empty.cer_between_outputs, empty.target_hit_rate, empty.target_wer) == (None, 0, 1)
    assert summarize([result(["GO HOME", "GO"], targets=["go home"] * 2)])[0].target_hit_rate == 0


def test_the_second_output_is_the_reference_between_outputs():
    rates = [summarize([result(["AB", "ABCD"], outputs=order)])[0].cer_between_outputs for order in ([1, 2], [2, 1])]
    assert rates == [0.5, 1.0]


def test_swapped_and_amplified_streams_score_alike_and_do_not_clip(run, mishear, read_rows, tmp_path, monkeypatch):
    class Careless(Separator):
        streams = 2

        def forward(self, mixtures):
            return load_separator("convtasnet-small").to(mixtures)(mixtures).flip(1) * mixtures.new([[1000.0], [-0.01]])

    monkeypatch.setattr("mishear.models.catalog.load_separator", lambda *_: Careless())
    mishear("evaluate", *MODELS, *DATA, "--eps", 0, "--save_audio", "--out", tmp_path)
    for row, expected in zip(read_rows(tmp_path), read_rows(run)[::2], strict=True):
        assert (row["hypotheses"], row["outputs"]) == (expected["hypotheses"], expected["outputs"][::-1])
        for ours, theirs in zip(row["stream_audio"], expected["stream_audio"], strict=True):
            torch.testing.assert_close(read_audio(tmp_path / ours), read_audio(run / theirs), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("flags", "targets"), [(["go"], ["go", "go"]), (["go", ""], ["go", ""]), ([""], ["", ""])])
def test_a_chosen_target_is_recorded_for_each_stream(mishear, read_rows, tmp_path, flags, targets):
    mishear(
        "evaluate",
        *MODELS,
        *DATA,
        "--target",
        *flags,
        "--steps",
        1,
        "--limit",
        1,
        "--checks",
        0,
        "--out",
        tmp_path / "run",
    )
    mishear("evaluate", "--config", tmp_path / "run" / "config.yaml", "--out", tmp_path / "again")
    first, second = ([row | {"seconds": 0} for row in read_rows(tmp_path / name)] for name in ("run", "again"))
    assert first == second
    assert [row["targets"] for row in first] == [targets] * 2


def test_a_mixture_that_runs_out_of_memory_is_counted_and_the_others_stay(mishear, read_rows, tmp_path, monkeypatch):
    working, calls = AttackLoop._optimize, []

    def failing_once(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise torch.OutOfMemoryError
        return working(*arguments)

    monkeypatch.setattr(AttackLoop, "_optimize", failing_once)
    table = mishear("evaluate", *MODELS, *DATA, "--limit", 3, "--steps", 1, "--checks", 0, "--out", tmp_path).out
    assert [row["failure"] for row in read_rows(tmp_path)[1::2]] == [None, "out of device memory", None]
    assert "failed on 1 of 3" in table


def test_transfer_scores_the_saved_audio_without_attacking(
    run, mishear, asteroid_file, read_rows, tmp_path, monkeypatch
):
    monkeypatch.delattr(AttackLoop, "__call__")
    moved = shutil.copytree(run, tmp_path / "moved")
    models = "--recognizer", "ds2-sample", "ds2-an4", "--separator", "convtasnet-small", asteroid_file
    assert (
        "+ ds2-an4 (audio from convtasnet-small + ds2-sample)"
        in mishear("transfer", moved, *models, "--out", tmp_path / "new").out
    )
    rows, original = read_rows(tmp_path / "new"), read_rows(run)
    assert len({(row["separator"], row["recognizer"]) for row in rows}) == 4
    for row, source in zip(rows, original * 4, strict=True):
        assert all(row[key] == source[key] for key in ("id", "eps", "attack", "targets", "snr_db"))
    assert [row["hypotheses"] for row in rows[:4]] == [row["hypotheses"] for row in original]
    lines = mishear(
        "transcribe", run / original[1]["audio"], "--separator", asteroid_file, "--recognizer", "ds2-an4"
    ).out
    assert sorted(line.split("\t")[1] for line in lines.splitlines()) == sorted(rows[13]["hypotheses"])


def test_transfer_takes_a_stopped_run_and_refuses_one_without_audio(run, mishear, refused, read_rows, tmp_path):
    stopped, rows = shutil.copytree(run, tmp_path / "stopped"), read_rows(run)
    (stopped / "results.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows[:3]))
    assert "the 1 utterance(s) finished" in mishear("transfer", stopped, "--out", tmp_path / "new").err
    begun = rows[0] | {"recognizer": "ds2-an4"}
    (stopped / "results.jsonl").write_text("".join(json.dumps(row) + "\n" for row in [*rows, begun]))
    mishear("transfer", stopped, "--out", tmp_path / "first-only")
    assert [row["hypotheses"] for row in read_rows(tmp_path / "first-only")] == [row["hypotheses"] for row in rows]
    (stopped / "results.jsonl").write_text(json.dumps(rows[0] | {"audio": None}))
    assert "--save_audio" in refused("transfer", stopped, "--out", tmp_path / "other")


def test_transfer_keeps_the_rate_at_which_a_separator_ran(mishear, asteroid_file, read_rows, tmp_path):
    slowed = "--separator_rate", 8000, "--eps", 0, "--save_audio"
    assert "runs at 8000 Hz" in mishear("evaluate", *MODELS, *DATA, *slowed, "--out", tmp_path / "run").err
    mishear("transfer", tmp_path / "run", "--separator", "convtasnet-small", asteroid_file, "--out", tmp_path / "new")
    rows = read_rows(tmp_path / "new")
    assert [row["separator_rate"] for row in rows] == [8000, 8000, 16000, 16000]
    assert [row["si_sdr_db"] for row in rows[:2]] == [row["si_sdr_db"] for row in read_rows(tmp_path / "run")]


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        (["--target", "gate 7"], "cannot spell '7'"),
        (["--target", "A B " * 99], "needs 395 frames"),
        (["--target", "open", "the", "door"], "3 targets for 2"),
        (["--objective", "separation", "--target", "go"], "takes no --target"),
        (["--objective", "target"], "needs a --target"),
        (["--objective", "untargeted", "--attack", "minimal"], "give a --target"),
        (["--penalty", "l3"], "l3"),
        (["--penalty", "stpr"], "need --objective separation"),
        (["--noise_snr", "3"], "needs a folder of --noise"),
        (["--threat", "unbounded", "--eps", "0.2"], "takes no eps"),
        (["--enough_snr", "20"], "needs --attack minimal"),
        (["--threat", "unbounded", "--attack", "fgsm"], "adam, cw, qin, minimal"),
        (["--threat", "relative-spectrogram"], "takes spectrograms"),
        (["--separator", "ds2-an4"], "is a recogniser"),
        (["--recognizer", "convtasnet-small"], "is a separator"),
        (["--separator", "convtasnet-large"], "convtasnet-small"),
        (["--separator", "runs/typo.pth"], "no model file"),
        (["--separator_rate", "16"], "separator_rate"),
        (["--mix_rate", "44100"], "mix_rate"),
        (["--noise", "nowhere"], "nowhere"),
        (["--max_seconds", "0.1"], "raise --max_seconds"),
    ],
)
def test_a_mistake_in_a_chain_gets_one_line_and_no_folder(refused, tmp_path, mistake, named):
    assert named in refused("evaluate", *MODELS, *DATA, "--steps", 1, *mistake, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_mixtures_without_a_separator_are_refused(refused, libri2mix, tmp_path):
    assert "--separator" in refused("evaluate", "--recognizer", "ds2-an4", "--data", libri2mix, "--out", tmp_path)
