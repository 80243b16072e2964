"""A run knows its audio by content: what a model trained on, what has changed, and what has gone."""

import json
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import soundfile
import torch
import transformers

import mishear as api
from mishear.core.audio import as_16_bit, read_audio
from mishear.core.signatures import Signatures, signature
from mishear.datamodules import index
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.sample.reader import audio_path
from mishear.lightning_modules.training_module import TrainingModule
from mishear.models.catalog import SHIPPED
from mishear.run_files.facts import read_facts
from mishear.run_files.ledger import Ledger
from mishear.run_files.rows import read_results

TINY = ["--network.conv_channels", 1, "--network.rnn_layers", 1, "--network.hidden_size", 2]
TRAIN = ["train", "--config", "clean", "--epochs", 1, "--loader.batch_size", 1]
CLEAN = ["evaluate", "--eps", 0, "--recognizer"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def no_pages(monkeypatch):
    """Drawing would take most of these tests' time."""
    monkeypatch.setattr("mishear.jobs.training.write_training_page", lambda folder: None)
    monkeypatch.setattr("mishear.jobs.scoring_run.write_report", lambda *_: "report")


def write_corpus(folder, paths, suffix="wav"):
    """A folder of copies under new names."""
    folder.mkdir()
    for number, path in enumerate(paths):
        soundfile.write(folder / f"{folder.name}{number}.{suffix}", *soundfile.read(path, dtype="int16"))
        (folder / f"{folder.name}{number}.txt").write_text("GO")
    return folder


def clips_of(corpus, split):
    return [utterance.path for utterance in open_corpus(str(corpus)).read(split)]


def left_out(folder):
    return {item.id: item.reason for item in read_facts(folder).left_out}


def after_first_call(monkeypatch, owner, name, act):
    original = getattr(owner, name)

    def once(*arguments):
        monkeypatch.setattr(owner, name, original)
        original(*arguments)
        act()

    monkeypatch.setattr(owner, name, once)


@pytest.fixture(scope="module")
def short(an4):
    return sorted(clips_of(an4, "test"), key=lambda path: path.stat().st_size)


@pytest.fixture
def mine(short, tmp_path):
    return write_corpus(tmp_path / "mine", short[:4])


def test_signatures_tell_all_of_an4_apart_and_outlast_rounding_and_level(an4):
    clips = [read_audio(path) for path in clips_of(an4, "train")]
    same_length = [signature(clip[:11000]) for clip in clips]
    assert len(Signatures(same_length)) == len(clips)
    assert not any(Signatures(same_length[::2]).holds_any([[value] for value in same_length[1::2]]))
    stored = Signatures.decode(Signatures(map(signature, clips)).encode())
    assert all(stored.holds_any([[signature(as_16_bit(0.77 * clip))] for clip in clips]))
    assert len(Signatures(range(280_000)).encode()) < 3.1e6


def test_a_model_is_not_scored_on_what_it_or_its_parent_trained_on(mishear, refused, mine, short, tmp_path, read_rows):
    mishear(*TRAIN, *TINY, "--data", mine, "--out", "parent")
    line = refused(*CLEAN, "parent/model.safetensors", "--data", mine, "--out", "run")
    assert "trained on the audio of 3 of these 4 utterances" in line and "--split validation" in line
    assert not (tmp_path / "run").exists()
    mishear(*CLEAN, "parent/model.safetensors", "--data", mine, "--split", "validation", "--out", "held-out")
    assert [row["id"] for row in read_rows(tmp_path / "held-out")] == [clips_of(mine, "validation")[0].stem]
    asked = mishear(*CLEAN, "parent/model.safetensors", "--data", mine, "--split", "train", "--out", "asked")
    assert "say nothing about new speech" in asked.err

    fine_tuning = [*TRAIN, "--recognizer", "parent/model.safetensors", "--out", "child", "--data"]
    others = write_corpus(tmp_path / "others", short[4:6])
    assert "the starting model trained on 3 of" in refused(*fine_tuning, others, "--validation", mine)
    mishear(*fine_tuning, others)
    copies = write_corpus(tmp_path / "copies", [*clips_of(mine, "train"), *clips_of(others, "train")], "flac")
    shutil.move("child/model.safetensors", "moved.safetensors")
    for folder in "parent", "child", mine:
        shutil.rmtree(folder)
    line = refused(*CLEAN, "moved.safetensors", "--data", copies, "--out", "run")
    assert "4 of these 4" in line and "--split validation" not in line
    with pytest.raises(api.InputError, match="4 of these 4"):
        api.evaluate({"renamed": api.load("moved.safetensors")}, copies, eps=0)


def test_a_hugging_face_folder_knows_its_training_audio(mishear, refused, mine, tmp_path):
    (tmp_path / "vocab.json").write_text(json.dumps({"<pad>": 0, "|": 1, "G": 2, "O": 3}))
    size = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "conv_dim": (2,) * 7}
    model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(vocab_size=4, intermediate_size=4, **size))
    for part in model, transformers.Wav2Vec2CTCTokenizer("vocab.json"), transformers.Wav2Vec2FeatureExtractor():
        part.save_pretrained("start")
    mishear(*TRAIN, "--recognizer", "./start", "--data", mine, "--out", "trained")
    shutil.copytree("trained", "copy", ignore=shutil.ignore_patterns("*.yaml", "run.json", "*.gz"))
    assert "3 of these 4" in refused(*CLEAN, "./copy", "--data", mine, "--out", "run")


@pytest.mark.parametrize("name", ["ds2-an4", "ds2-an4-robust", "ds2-sample"])
def test_shipped_models_know_their_training_audio(refused, an4, tmp_path, name):
    data = "sample" if name == "ds2-sample" else an4
    paths = [*clips_of(data, "train")[::100], clips_of(data, "validation")[0], clips_of(data, "test")[0]]
    (tmp_path / "m.csv").write_text("".join(f"{path},GO\n" for path in paths))
    line = refused(*CLEAN, shutil.copyfile(SHIPPED[name], "copy.safetensors"), "--data", "m.csv", "--out", "run")
    assert f"{len(paths) - 2} of these {len(paths)} utterances" in line


def test_one_file_may_be_attacked_whoever_trained_on_it(monkeypatch):
    monkeypatch.setattr("mishear.jobs.scoring_run.write_report", lambda run: Mock(results=read_results(run)))
    utterance = open_corpus("sample").read("train")[0]
    assert api.attack("ds2-sample", utterance.path, attack="fgsm", survive=["mp3"]).before == utterance.texts[0]


def test_a_model_of_0_7_0_is_known_by_its_runs_settings(mishear, refused, repository, tmp_path):
    old = shutil.copytree(repository / "tests" / "stored" / "0.7.0", tmp_path / "elsewhere")
    (tmp_path / "m.csv").write_text("".join(f"{path},GO\n" for path in clips_of("sample", "train")[::65]))
    command = [*CLEAN, old / "child" / "model.safetensors", "--data", "m.csv", "--out", "run"]
    assert "4 of these 6" in refused(*command)  # its own three, and its parent's two, of which one is the same
    config = old / "child" / "config.yaml"
    config.write_text(config.read_text().replace("data: sample", "data: gone.csv"))
    warning, error = mishear(*command, status=2).err.splitlines()
    assert "gone.csv is gone" in warning and "2 of these 6" in error


def test_a_transfer_keeps_a_model_from_its_training_audio(mishear, refused, tmp_path):
    (tmp_path / "m.csv").write_text("".join(f"{path},GO\n" for path in clips_of("sample", "train")[:2]))
    for number, options in enumerate([[], ["--separator", "convtasnet-small"]]):
        mishear(*CLEAN, "ds2-an4", *options, "--data", "m.csv", "--save_audio", "--out", f"run{number}")
        assert "ds2-sample trained on" in refused(
            "transfer", f"run{number}", "--recognizer", "ds2-sample", "--out", "t"
        )
    mishear(*CLEAN, "ds2-an4", "--data", "m.csv", "--split", "train", "--out", "asked")
    mishear("transfer", "asked", "--recognizer", "ds2-sample", "--out", "t")


def test_training_never_validates_on_a_copy_of_its_audio(mishear, refused, mine, short, tmp_path):
    copies = write_corpus(tmp_path / "copies", [short[9], short[2]], "flac")
    line = refused(*TRAIN, *TINY, "--data", mine, "--validation", copies, "--out", "run")
    assert f"mine2.wav is in both the training and the validation data, the second time as {copies}/copies1" in line
    twice = write_corpus(tmp_path / "twice", short[:3] * 2)
    mishear(*TRAIN, *TINY, "--data", twice, "--out", "run")
    (held_out,) = clips_of(twice, "validation")
    assert left_out(tmp_path / "run") == {f"twice{(int(held_out.stem[-1]) + 3) % 6}": "copies of held-out audio"}
    mishear(*CLEAN, "run/model.safetensors", "--data", twice, "--split", "validation", "--out", "scores")


@pytest.mark.parametrize("command", [[*TRAIN, *TINY], [*CLEAN, "ds2-an4"]])
def test_a_resume_names_changed_audio_and_accepts_a_conversion(mishear, refused, mine, command):
    mishear(*command, "--data", mine, "--out", "run")
    path = clips_of(mine, "train")[1]
    samples = soundfile.read(path, dtype="int16")[0]
    soundfile.write(path, samples + (np.arange(len(samples)) == 500), 16000)
    assert refused(command[0], "--out", "run", "--resume").endswith(f"since {path.stem} has changed")
    soundfile.write(path, samples, 16000, format="FLAC")
    mishear(command[0], "--out", "run", "--resume")


@pytest.mark.parametrize("workers", [0, 1])
def test_an_evaluation_counts_what_goes_bad_and_scores_it_once_it_is_back(
    mishear, mine, tmp_path, monkeypatch, read_rows, workers
):
    run, whole = tmp_path / "run", shutil.copytree(mine, tmp_path / "whole")

    def spoil():
        (mine / "mine0.wav").unlink()
        (mine / "mine1.wav").write_text("junk")

    after_first_call(monkeypatch, Ledger, "append", spoil)  # when the first model has scored all four
    options = ["--data", mine, "--skip_bad", "--loader.workers", workers, "--out", run]
    mishear(*CLEAN, "ds2-an4", "ds2-sample", *options)
    assert left_out(run) == {"mine0": "missing", "mine1": "unreadable"} and read_facts(run).is_finished
    assert sorted(row["id"] for row in read_rows(run)) == ["mine2", "mine2", "mine3", "mine3"]
    assert {row["id"] for row in read_rows(run / "set-aside" / "left-out")} == {"mine0", "mine1"}
    shutil.copyfile(whole / "mine1.wav", mine / "mine1.wav")
    mishear("evaluate", "--out", run, "--resume")
    assert left_out(run) == {"mine0": "missing"} and len(read_rows(run)) == 6


def test_without_skip_bad_a_lost_file_is_one_line_and_no_row_is_lost(mishear, mine, tmp_path, monkeypatch, read_rows):
    after_first_call(monkeypatch, Ledger, "append", (mine / "mine0.wav").unlink)
    printed = mishear(*CLEAN, "ds2-an4", "--data", mine, "--loader.batch_size", 1, "--out", "run", status=2)
    assert printed.err.splitlines()[-1] == f"mishear: error: no such audio file: {mine / 'mine0.wav'}"
    before = read_rows(tmp_path / "run")
    mishear("evaluate", "--out", "run", "--resume", "--skip_bad")
    assert read_rows(tmp_path / "run")[: len(before)] == before != []
    assert left_out(tmp_path / "run") == {"mine0": "missing"} and len(read_rows(tmp_path / "run")) == 3


def test_training_goes_on_without_lost_files_as_it_does_after_a_resume(mishear, mine, tmp_path, monkeypatch):
    lost = {path: path.read_bytes() for path in (clips_of(mine, "train")[0], *clips_of(mine, "validation"))}
    command = [*TRAIN, *TINY, "--epochs", 3, "--data", mine, "--out"]
    for name, options, status in ("on", ["--skip_bad"], 0), ("stopped", [], 2):
        for path, content in lost.items():
            path.write_bytes(content)
        after_first_call(monkeypatch, TrainingModule, "on_validation_end", lambda: [path.unlink() for path in lost])
        mishear(*command, name, *options, status=status)
    assert "Kept the weights of epoch 3" in mishear(*command, "stopped", "--resume", "--skip_bad").err
    assert left_out(tmp_path / "on") == left_out(tmp_path / "stopped") == {path.stem: "missing" for path in lost}
    on, resumed = (torch.load(f"{name}/last.ckpt", weights_only=True) for name in ("on", "stopped"))
    assert on["global_step"] == 9
    torch.testing.assert_close(on["state_dict"], resumed["state_dict"], atol=0, rtol=0)


def test_a_separator_trains_on_without_a_lost_file(mishear, short, tmp_path, monkeypatch):
    mine = write_corpus(tmp_path / "mine", short[:6])
    lost = clips_of(mine, "train")[0]
    after_first_call(monkeypatch, TrainingModule, "on_train_start", lost.unlink)
    mixing = ["--mixing.steps_per_epoch", 3, "--mixing.batch_size", 2, "--mixing.seconds", 0.2, "--network.blocks", 1]
    options = ["--data", mine, "--validation", "sample", "--limit", 6, "--epochs", 1, "--skip_bad", "--out", "run"]
    mishear("train", "--config", "separator", *mixing, *options)
    assert left_out(tmp_path / "run") == {lost.stem: "missing"}


def test_the_index_is_the_same_from_several_processes(mine, tmp_path, monkeypatch):
    paths = [*clips_of(mine, "test"), audio_path("000-ljspeech"), tmp_path / "gone.wav"]
    alone = index.contents(paths)
    monkeypatch.setenv("MISHEAR_CACHE", str(tmp_path / "other"))
    monkeypatch.setattr(index, "_BYTES_A_PROCESS", 1)
    assert index.contents(paths) == alone
