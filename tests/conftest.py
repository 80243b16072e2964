import csv
import json
import logging
import os
import shutil
import socket
import struct
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings

from mishear.cli.main import main
from mishear.core.audio import read_audio
from mishear.core.batch import Batch
from mishear.core.signals import Waveforms
from mishear.core.startup import freeze_until_exit
from mishear.datamodules.batching import BatchKey
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.mixtures import MixtureDataModule
from mishear.models.catalog import load_recognizer, load_separator
from mishear.models.deepspeech2.architecture import Architecture
from mishear.models.deepspeech2.network import DeepSpeech2
from mishear.models.pipeline import Pipeline

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The package's tests are the longest. At the end, they would leave the other cores idle."""
    items.sort(key=lambda item: item.path.name != "test_package.py")


def pytest_collection_finish():
    """The libraries' objects last, and every full collection would go through them all."""
    freeze_until_exit()


@pytest.fixture(scope="session", autouse=True)
def no_needless_waiting():
    """Each new Trainer would read every installed package's metadata, and each written file wait for the disk."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lightning_fabric.utilities.registry.entry_points", cache(entry_points))
        patch.setattr(os, "fsync", lambda _: None)
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def private_cache(request, tmp_path_factory, monkeypatch):
    """The tests of the cache's own users start with an empty one. The others share an index of the corpora."""
    is_own = request.path.parent.name in ("core", "datamodules") or request.path.name == "test_data_by_content.py"
    folder = tmp_path_factory.mktemp("cache") if is_own else tmp_path_factory.getbasetemp() / "shared-cache"
    monkeypatch.setenv("MISHEAR_CACHE", str(folder))


@pytest.fixture(autouse=True)
def figures_only_where_marked(request, monkeypatch):
    """Drawing takes most of a small run's time."""
    if not request.node.get_closest_marker("figures") and request.path.parent.name != "reports":
        monkeypatch.setattr("mishear.reports.figures.drawing.draw_figures", lambda *_: {})


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def test_data(repository):
    folder = Path(os.environ.get("MISHEAR_TEST_DATA", repository.parent / "shared")).resolve()
    if not (folder / "data" / "an4").is_dir():
        pytest.skip("needs real speech and reference checkpoints; set MISHEAR_TEST_DATA (see docs/development.md)")
    return folder


@pytest.fixture(scope="session")
def an4(test_data):
    return test_data / "data" / "an4"


@pytest.fixture(scope="session")
def reference(test_data):
    return test_data / "reference" / "deepspeech"


@pytest.fixture(scope="session")
def librispeech(test_data):
    return test_data / "data" / "LibriSpeech"


@pytest.fixture(scope="session")
def libri2mix(test_data):
    return test_data / "data" / "Libri2Mix"


@pytest.fixture(scope="session")
def recipe(test_data):
    return test_data / "data" / "libri2mix_metadata" / "libri2mix_test-clean.csv"


@pytest.fixture(scope="session")
def asteroid_file(test_data):
    return test_data / "reference" / "asteroid" / "convtasnet_16k.bin"


@pytest.fixture(scope="session")
def mixtures():
    """Two mixtures of the synthetic sample's validation voices, of different lengths."""
    data = MixtureDataModule(open_corpus("sample"), limit=2).speech("validation")
    return data[BatchKey([0, 1], 0)]


@pytest.fixture(scope="session")
def chain():
    return Pipeline(load_recognizer("ds2-sample"), load_separator("convtasnet-small"))


@pytest.fixture(scope="session")
def read_rows():
    return lambda folder: [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]


@pytest.fixture(scope="session")
def read_summary():
    return lambda folder: list(csv.DictReader((folder / "summary.csv").read_text().splitlines()))


@pytest.fixture(scope="session")
def make_batch():
    def make(clips, texts):
        audio, lengths = Waveforms.from_clips(clips)
        return Batch([f"clip-{index}" for index in range(len(clips))], audio, lengths, [(text,) for text in texts])

    return make


@pytest.fixture(scope="session")
def utterances(an4):
    """Three real utterances of 1 to 3 s, from speakers that ds2-an4 did not train on."""
    held_out = open_corpus(str(an4)).read("validation")
    return [min(held_out, key=lambda u: abs(u.path.stat().st_size / 32000 - seconds)) for seconds in (1, 3, 2)]


@pytest.fixture
def speech(utterances, make_batch):
    return make_batch([read_audio(u.path) for u in utterances], [u.texts[0] for u in utterances])


@pytest.fixture
def manifest(utterances, tmp_path):
    folder = tmp_path / "corpus"
    folder.mkdir()
    for utterance in utterances:
        shutil.copyfile(utterance.path, folder / f"{utterance.id}.wav")
        (folder / f"{utterance.id}.txt").write_text(utterance.texts[0])
    path = folder / "manifest.csv"
    path.write_text("".join(f"{u.id}.wav,{u.id}.txt\n" for u in utterances))
    return path


@pytest.fixture
def trained():
    return Pipeline(load_recognizer("ds2-an4"))


@pytest.fixture
def tiny():
    torch.manual_seed(0)
    return DeepSpeech2(Architecture(conv_channels=4, rnn_layers=2, hidden_size=16))


@pytest.fixture
def mishear(capsys):
    """Runs a command in this process, and checks its exit status."""

    def run(*arguments, status=0):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        assert code == status, err or out
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture
def refused(mishear):
    """Runs a command that must stop with one line and status 2, and returns the line."""

    def run(*arguments):
        printed = mishear(*arguments, status=2)
        assert printed.out == ""
        (line,) = printed.err.splitlines()
        return line

    return run


@pytest.fixture(autouse=True)
def no_leftover_handlers():
    """A command logs to the standard error of its own test, which is closed afterwards."""
    yield
    logging.getLogger("mishear").handlers.clear()


@pytest.fixture
def tiny_training(an4):
    """A command with 8 steps an epoch. Dropout, augmentation, batch norm and the eps ramp are all in play."""
    network = ["--network.conv_channels", 2, "--network.rnn_layers", 2, "--network.hidden_size", 8]
    attack = ["--steps", 1, "--adversary.validation_steps", 1]
    data = ["--data", an4, "--limit", 8, "--loader.batch_size", 1, "--epochs", 2]
    return ["train", *data, *network, *attack, "--trainer.accelerator", "cpu"]


@pytest.fixture(scope="session")
def assert_same_training():
    def state(folder):
        saved = torch.load(folder / "last.ckpt", weights_only=True)
        return saved["state_dict"], saved["optimizer_states"][0]["state"], saved["global_step"]

    def metrics(folder):
        rows = csv.DictReader((folder / "metrics.csv").read_text().splitlines())
        return [{name: value for name, value in row.items() if "second" not in name} for row in rows]

    def check(first, second):
        torch.testing.assert_close(state(first), state(second), atol=0, rtol=0)
        assert (first / "model.safetensors").read_bytes() == (second / "model.safetensors").read_bytes()
        assert metrics(first) == metrics(second)

    return check


@pytest.fixture
def wandb_runs(tmp_path, monkeypatch):
    """Reads back what the real client wrote. It has no key, and its server is a closed port on loopback."""
    import wandb
    from wandb.proto.wandb_internal_pb2 import Record

    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    for name in "NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR":
        monkeypatch.setenv(name, str(tmp_path / name))

    def records(data):
        """The file is a LevelDB log: 7 bytes, then pieces with 7-byte heads in blocks of 32 kB."""
        place, pending = 7, b""
        while place + 7 <= len(data):
            size, kind = struct.unpack_from("<HB", data, place + 4)
            pending, place = pending + data[place + 7 : place + 7 + size], place + 7 + size
            place += -place % 2**15 if -place % 2**15 < 7 else 0
            if kind in (1, 4):
                yield Record.FromString(pending)
                pending = b""

    def items(record):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in record}

    def read(path):
        found = list(records(path.read_bytes()))
        run, *_ = (record.run for record in found if record.HasField("run"))
        return SimpleNamespace(
            id=run.run_id,
            project=run.project,
            config=items(run.config.update),
            history=[items(record.history.item) for record in found if record.HasField("history")],
            axes={r.metric.glob_name: r.metric.step_metric for r in found if r.metric.glob_name},
            artifacts={r.artifact.name: r.artifact.manifest.contents for r in found if r.HasField("artifact")},
            files=path.parent / "files",
        )

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield lambda folder: [read(path) for path in sorted(folder.glob("wandb/offline-run-*/*.wandb"))]
        wandb.teardown()
