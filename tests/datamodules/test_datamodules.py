import json
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mishear.core.errors import InputError
from mishear.datamodules.augmentation import AugmentationConfig
from mishear.datamodules.batching import LoaderConfig
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.corpus import Corpus, Utterance
from mishear.datamodules.sample.reader import FOLDER
from mishear.datamodules.speech import SpeechDataModule


def listing(path):
    return [(u.id, u.path.resolve(), u.texts) for u in open_corpus(str(path)).read("test")]


def test_an4_holds_out_whole_speakers_and_keeps_the_test_set_whole(an4):
    train, validation, test = map(open_corpus(str(an4)).read, ("train", "validation", "test"))
    assert (len(train), len(validation), len(test)) == (869, 79, 130)
    assert not {u.speaker for u in train} & {u.speaker for u in validation}
    assert sum(len(u.texts[0].split()) for u in train + validation) == 5442
    assert sum(len(u.texts[0].split()) for u in test) == 773
    assert {u.id: u.texts for u in test}["an407-fcaw-b"] == ("ERASE C Q Q F SEVEN",)


@pytest.mark.parametrize(("main_sizes", "held_out"), [([890], [70]), ([950, 950], [90, 100])])
def test_a_main_speaker_is_never_held_out(tmp_path, main_sizes, held_out):
    for naming in range(12):  # the order of the speakers follows their names
        speakers = [f"{naming}-{who}" for who, size in enumerate([10] * 10 + main_sizes) for _ in range(size)]
        corpus = Corpus.unsplit("c", [Utterance(str(n), tmp_path, ("A",), who) for n, who in enumerate(speakers)].copy)
        assert len(corpus.read("validation")) in held_out


def test_librispeech_reads_a_root_or_one_split(test_data):
    root = test_data / "data" / "LibriSpeech"
    assert [len(open_corpus(str(root)).read(split)) for split in ("train", "validation", "test")] == [28, 20, 121]
    split = open_corpus(str(root / "train-clean-5"))
    assert [len(split.read(name)) for name in ("train", "validation", "test")] == [26, 2, 28]
    assert open_corpus(str(root)).read_as_validation() == open_corpus(str(root / "dev-clean")).read_as_validation()


def test_the_sample_is_small_and_its_splits_share_no_sentence():
    splits = [{u.texts for u in open_corpus("sample").read(split)} for split in ("train", "validation", "test")]
    assert all(splits)
    assert len(set.union(*splits)) == sum(map(len, splits))
    assert sum(path.stat().st_size for path in FOLDER.glob("audio/*")) < 4e6


@pytest.mark.parametrize(
    "resave",
    [
        lambda text, folder: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text, folder: "\n" + text.replace("\n", ",,\n,\n\n"),
        lambda text, folder: text.replace(",", " , "),
        lambda text, folder: text.replace(",", ";"),
        lambda text, folder: text.replace(",", "\t"),
        lambda text, folder: "\n".join(",".join(reversed(row.split(","))) for row in text.split()),
        lambda text, folder: "".join(f'"{folder}/{row.replace(",", f"{chr(34)},{folder}/")}\n' for row in text.split()),
    ],
)
def test_a_csv_manifest_reads_the_same_however_it_was_saved(manifest, utterances, resave):
    expected = [(u.id, manifest.with_name(f"{u.id}.wav"), u.texts) for u in utterances]
    assert listing(manifest) == expected
    manifest.write_bytes(resave(manifest.read_text(), manifest.parent).encode())
    assert listing(manifest) == expected


@pytest.mark.parametrize("absolute", [True, False])
def test_a_json_manifest_equals_the_csv_one(manifest, utterances, tmp_path, absolute):
    samples = [{"wav_path": f"{u.id}.wav", "transcript_path": f"{u.id}.txt"} for u in utterances]
    root = str(manifest.parent) if absolute else "corpus"
    (tmp_path / "m.json").write_text(json.dumps({"root_path": root, "samples": samples}))
    assert listing(tmp_path / "m.json") == listing(manifest)


def test_files_with_the_same_name_keep_distinct_ids(tmp_path):
    (tmp_path / "t.txt").write_text("ONE\nTWO\n")
    (tmp_path / "m.csv").write_text("a/1.wav,t.txt\nb/1.wav,t.txt\n")
    assert [(row[0], row[2]) for row in listing(tmp_path / "m.csv")] == [
        ("a/1.wav", ("ONE TWO",)),
        ("b/1.wav", ("ONE TWO",)),
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.csv", b"", "lists no utterances"),
        ("m.csv", b"a.wav,t.txt\nb\n", "line 2"),
        ("m.csv", b"a.wav,t.txt\na.wav,t.txt\n", "a.wav 2 times"),
        ("m.csv", "a.wav,t.txt".encode("utf-16"), "not UTF-8"),
        ("m.json", b"{", "not valid JSON"),
        ("m.json", b'{"samples": [{"wav_path": "a.wav"}]}', "transcript_path"),
        ("m.xlsx", b"PK", "as a workbook"),
        ("m.ods", b"PK", "not a manifest"),
    ],
)
def test_a_bad_manifest_is_refused_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / "t.txt").write_text("ONE")
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        listing(tmp_path / name)


def test_training_batches_have_little_padding_and_change_with_the_epoch(an4):
    sampler = SpeechDataModule(open_corpus(str(an4)), LoaderConfig(12)).train_dataloader().sampler
    first = [key.indices for key in sampler]
    padded = sum(len(batch) * max(sampler.seconds[index] for index in batch) for batch in first)
    assert padded < 1.1 * sum(sampler.seconds)
    assert [key.indices for key in sampler] == first
    sampler.set_epoch(1)
    assert [key.indices for key in sampler] != first


def test_only_training_audio_is_augmented_and_workers_change_nothing(manifest):
    def audio(loader):
        return next(iter(loader)).audio

    corpus, augmentation = open_corpus(str(manifest)), AugmentationConfig(gain_db=10)
    plain, augmented = SpeechDataModule(corpus), SpeechDataModule(corpus, augmentation=augmentation)
    assert torch.equal(audio(augmented.val_dataloader()), audio(plain.val_dataloader()))
    assert not torch.equal(audio(augmented.train_dataloader()), audio(plain.train_dataloader()))
    in_workers = SpeechDataModule(corpus, LoaderConfig(workers=1), augmentation)
    assert torch.equal(audio(in_workers.train_dataloader()), audio(augmented.train_dataloader()))


@given(st.integers(1, 5000), st.integers(0, 99))
def test_augmented_audio_stays_valid(length, seed):
    clip = 2 * torch.rand(length, generator=torch.Generator().manual_seed(seed)) - 1
    changed = AugmentationConfig(speed=0.12, gain_db=20, equalizer_db=6, masks=2).apply(clip, random.Random(seed))
    assert length / 1.12 - 1 <= len(changed) <= length / 0.88 + 1
    assert changed.abs().max() <= 1
