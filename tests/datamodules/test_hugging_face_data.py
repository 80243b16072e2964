import json
import pickle
import shutil
import sys

import pytest
import torch

from mishear.core.audio import read_audio
from mishear.core.errors import InputError
from mishear.datamodules import SpeechDataModule
from mishear.datamodules.batching import BatchKey
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.corpora import hugging_face


@pytest.fixture
def datasets(monkeypatch):
    library = pytest.importorskip("datasets")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(library.config, "HF_HUB_OFFLINE", True)
    return library


@pytest.fixture
def dataset(datasets, utterances):
    rows = [
        {"speech": {"bytes": u.path.read_bytes(), "path": u.path.name}, "Sentence": u.texts[0], "client_id": 7}
        for u in utterances
    ]
    return datasets.Dataset.from_list(rows).cast_column("speech", datasets.Audio())


def assert_serves(data, utterances, split="test"):
    speech = pickle.loads(pickle.dumps(SpeechDataModule(data).speech(split)))
    assert [(u.id, u.texts) for u in speech.utterances] == [(u.id, u.texts) for u in utterances]
    for index, utterance in enumerate(utterances):
        assert torch.equal(speech[BatchKey([index], 0)].audio[0], read_audio(utterance.path))


def test_an_object_has_the_identity_of_its_files(dataset, utterances):
    assert_serves(dataset.select([2, 0]), [utterances[2], utterances[0]])
    rows, files = (SpeechDataModule(own).speech("test") for own in (dataset, [(u.path, *u.texts) for u in utterances]))
    assert rows.roster == files.roster
    assert {u.speaker for u in rows.utterances} == {"7"}


def test_a_saved_folder_keeps_its_splits_and_is_indexed_once(datasets, dataset, utterances, tmp_path, monkeypatch):
    splits = {"train": dataset.select([0]), "dev": dataset.select([1]), "test.clean": dataset.select([2])}
    datasets.DatasetDict(splits).save_to_disk(tmp_path)
    for split, utterance in zip(("train", "validation", "test"), utterances, strict=True):
        assert_serves(tmp_path, [utterance], split)
    assert_serves(f"hf:{tmp_path}::dev", utterances[1:2])
    monkeypatch.setattr(hugging_face, "read_recording", None)
    assert SpeechDataModule(tmp_path).speech("test").roster


def test_parts_of_one_file_are_never_read_as_the_whole(datasets, utterances, tmp_path):
    rows = [{"audio_filepath": str(utterances[1].path), "offset": n, "duration": 1, "text": "GO"} for n in range(2)]
    with pytest.raises(InputError, match="parts of longer files; save them with to_csv"):
        SpeechDataModule(datasets.Dataset.from_list(rows)).speech("test")
    datasets.Dataset.from_list(rows).to_csv(tmp_path / "parts.csv")
    assert SpeechDataModule(tmp_path / "parts.csv").speech("test").seconds == [1, 1]


def test_a_parquet_file_is_read_again_when_it_changes(dataset, utterances, tmp_path):
    for rows in [0, 1], [1, 2]:
        dataset.select(rows).to_parquet(tmp_path / "calls [1].parquet")
        assert_serves(tmp_path / "calls [1].parquet", [utterances[row] for row in rows])


def test_only_the_config_and_split_in_use_are_loaded(dataset, utterances, tmp_path):
    (tmp_path / "en").mkdir()
    dataset.to_parquet(tmp_path / "en" / "test-0.parquet")
    dataset.select([1]).to_parquet(tmp_path / "en" / "other-0.parquet")
    shutil.copyfile(tmp_path / "en" / "test-0.parquet", tmp_path / "en" / "train-0.parquet")
    files = [{"split": split, "path": f"en/{split}-*"} for split in ("train", "test", "other")]
    (tmp_path / "README.md").write_text(
        f"---\nconfigs: {json.dumps([{'config_name': 'en', 'data_files': files}])}\n---\n"
    )
    (tmp_path / "en" / "train-0.parquet").write_text("damaged")
    assert_serves(tmp_path, utterances)
    assert_serves(f"hf:{tmp_path}:en:other", utterances[1:2])
    for name, cause in (
        (":en:dev", "choose from train, test, other"),
        (":fr", "'fr' not found"),
        (":en:train", "Parquet"),
    ):
        with pytest.raises(InputError, match=cause):
            open_corpus(f"hf:{tmp_path}{name}").read("test")


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl", "metadata.parquet"])
def test_an_audiofolder(datasets, utterances, tmp_path, name):
    for split, own in ("train", utterances[:1]), ("test", utterances[1:]):
        (folder := tmp_path / split).mkdir()
        files = [shutil.copyfile(u.path, folder / u.path.name).name for u in own]
        table = datasets.Dataset.from_dict({"file_name": files, "transcription": [u.texts[0] for u in own]})
        {"csv": table.to_csv, "jsonl": table.to_json, "parquet": table.to_parquet}[name[9:]](folder / name)
    assert_serves(tmp_path, utterances[1:])


def test_arrays_and_bad_rows(datasets, utterances):
    clip = read_audio(utterances[0].path)
    arrays = datasets.Dataset.from_list([{"audio": {"array": clip.tolist(), "sampling_rate": 8000}, "text": "GO"}])
    assert SpeechDataModule(arrays).speech("test").seconds == [len(clip) / 8000]
    good, junk = {"bytes": utterances[0].path.read_bytes(), "path": None}, {"bytes": b"junk", "path": None}
    rows = datasets.Dataset.from_dict({"audio": [good, junk, None, good], "text": ["GO", "GO", "GO", None]})
    data = SpeechDataModule(rows, skip_bad=True)
    assert [u.id for u in data.speech("test").utterances] == ["0"]
    assert [own.reason for own in data.left_out] == ["unreadable", "missing", "without a transcript"]


def test_what_cannot_be_read_is_refused_with_the_cause(datasets, dataset, tmp_path):
    (tmp_path / "scripted").mkdir()
    (tmp_path / "scripted" / "scripted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for data, cause in [
        (f"hf:{tmp_path}/scripted", "scripts are no longer supported"),
        ("hf:nobody/nothing", "cannot load hf:nobody/nothing: .*Offline"),
        ("hf:", "not of the form hf:OWNER/NAME"),
        (dataset.rename_column("Sentence", "said"), "columns speech, said, client_id; rename one to 'text'"),
        (dataset.to_iterable_dataset(), "load it without streaming"),
        (datasets.DatasetDict({"test.a": dataset, "test.b": dataset}), "no one test split among test.a, test.b"),
        (datasets.Dataset.from_dict({"audio": [f"file://{tmp_path}/a.wav"], "text": ["GO"]}), "never fetched"),
    ]:
        with pytest.raises(InputError, match=cause):
            open_corpus(data).read("test")
    assert not (tmp_path / "ran").exists()


def test_a_missing_library_is_one_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(InputError, match=r"pip install 'mishear\[datasets\]'"):
        open_corpus("hf:nobody/nothing")
