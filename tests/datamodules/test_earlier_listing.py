"""A run of 0.7.0 goes on with the utterances that it began with, although NeMo's parts are now read."""

import json

import pytest
import soundfile
import torch

from mishear.datamodules import SpeechDataModule
from mishear.datamodules.earlier_reading import has_earlier_fingerprint
from mishear.run_files.facts import OF_VERSION_1, RunFacts, write_facts

LINES = [
    ("a", {"offset": 0, "duration": 2}),
    ("a", {"offset": 1, "duration": 0.5}),
    ("b", {"offset": 0, "duration": 1}),
    ("b", {"offset": 1, "duration": 1}),
    ("c", {"duration": 9}),
    *((name, {}) for name in "defg"),
]


@pytest.fixture
def nemo(tmp_path):
    for name, _ in LINES:
        soundfile.write(tmp_path / f"{name}.wav", torch.rand(32000).numpy() - 0.5, 16000)
    records = ({"audio_filepath": f"{name}.wav", "text": "GO"} | times for name, times in LINES)
    (tmp_path / "m.json").write_text("\n".join(map(json.dumps, records)))
    return tmp_path / "m.json"


@pytest.mark.parametrize("format_version", [1, 2], ids=["first resume", "second resume"])
@pytest.mark.parametrize(
    ("split", "limit", "stored"),  # as 0.7.0 fingerprinted them
    [
        ("test", None, "6 utterances (#79a39e87)"),
        ("test", 4, "3 utterances (#f0486c2d)"),
        ("train", None, "6 utterances (#79a39e87)"),
    ],
)
def test_a_run_of_0_7_0_keeps_its_utterances(nemo, tmp_path, format_version, split, limit, stored):
    write_facts(tmp_path / "run", RunFacts("train", "id", **OF_VERSION_1 | {"format_version": format_version}))
    data = SpeechDataModule(nemo, limit=limit, skip_bad=True)
    assert data.corpus.listed("train")[0].id == "a@0-2"  # training opens the corpus before its folder
    data.list_as_in(tmp_path / "run")
    speech = data.speech(split)
    assert has_earlier_fingerprint(stored, speech.utterances, speech.seconds)


def test_a_new_run_reads_the_parts(nemo, tmp_path):
    data = SpeechDataModule(nemo, skip_bad=True)
    data.list_as_in(tmp_path / "run")
    assert data.speech("test").seconds[:4] == [2, 0.5, 1, 1]
