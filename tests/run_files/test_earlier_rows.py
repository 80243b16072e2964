"""A resume never pools an earlier method's rows with new ones, and loses none."""

import itertools
import shutil
from functools import partial

import pytest
import soundfile
from scipy.signal import resample_poly

import mishear as api
from mishear.core import files
from mishear.datamodules.corpus import Utterance
from mishear.datamodules.earlier_reading import has_earlier_fingerprint, was_misread
from mishear.models.ctc import CtcRecognizer
from mishear.run_files import facts as run_facts
from mishear.run_files import set_aside
from mishear.run_files.rows import read_results

ASIDE = "set-aside/before-version-6"


class Killed(BaseException):
    pass


class Wrapped(api.Recognizer):
    """Neither a DeepSpeech2 nor a CTC model."""

    def __init__(self):
        super().__init__()
        self.inner = api.load("ds2-sample")

    def loss(self, audio, texts):
        return self.inner.loss(audio, texts)

    def transcribe(self, audio):
        return self.inner.transcribe(audio)


class OtherCtc(CtcRecognizer):
    def __init__(self):
        super().__init__()
        self.inner = api.load("ds2-sample")
        self.alphabet = self.inner.alphabet

    def forward(self, audio):
        return self.inner(audio)

    def frame_count(self, samples):
        return self.inner.frame_count(samples)


@pytest.fixture
def old(repository, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(repository / "tests" / "stored" / "0.7.0", tmp_path / "old"))
    return repository / "tests" / "stored" / "0.7.0"


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("mishear.jobs.scoring_run.write_report", lambda *_: "report")


def lines(path):
    return path.read_text().splitlines()


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_auto_was_set_aside(before, run):
    clean, attacked = lines(before / "results.jsonl")
    assert lines(run / ASIDE / "results.jsonl") == [attacked]
    assert lines(run / ASIDE / "controls.jsonl") == lines(before / "controls.jsonl")
    assert contents(run / ASIDE / "audio") == contents(before / "audio")
    assert contents(run / "audio" / "clean") == contents(before / "audio" / "clean")
    assert lines(run / "results.jsonl")[0] == clean


def test_rows_of_the_old_auto_are_set_aside_and_measured_again(mishear, old, tmp_path, no_report):
    run = tmp_path / "old" / "auto"
    mishear("report", "auto", "--out", "page")
    assert contents(run) == contents(old / "auto")
    (notice,) = (line for line in mishear("evaluate", "--out", "auto", "--resume").err.splitlines() if ASIDE in line)
    assert f"{1 + len(lines(old / 'auto' / 'controls.jsonl'))} row(s)" in notice
    assert_auto_was_set_aside(old / "auto", run)
    assert ASIDE not in mishear("evaluate", "--out", "auto", "--resume").err
    assert [(row.eps, row.format_version) for row in read_results(run)] == [(0, 3), (0.3, 6)]
    assert {row.format_version for row in read_results(run, "controls.jsonl")} == {6}


@pytest.mark.parametrize("writes", range(1, 10))
def test_a_kill_after_any_write_loses_no_row(mishear, old, tmp_path, monkeypatch, writes):
    """In turn: two clips, the config, the summary, two tables in each of two places, and then the facts."""

    def write_and_die(path, content):
        files.write_file(path, content)
        if (path.name != "run.json" or (run / ASIDE).exists()) and next(count) == writes:
            raise Killed

    def stop(*_):
        raise Killed

    run, count = tmp_path / "old" / "auto", itertools.count(1)
    for module in set_aside, run_facts:
        monkeypatch.setattr(module, "write_file", write_and_die)
    monkeypatch.setattr("mishear.jobs.scoring_run._score_one", stop)
    for _ in "killed", "resumed":
        with pytest.raises(Killed):
            mishear("evaluate", "--out", "auto", "--resume")
        assert not run_facts.read_facts(run).is_finished
    assert_auto_was_set_aside(old / "auto", run)
    assert len(read_results(run)) == 1 and not read_results(run, "controls.jsonl")


def test_a_transfers_rows_stay_until_its_source_makes_their_audio_again(mishear, refused, old, tmp_path, no_report):
    kept, late = tmp_path / "old" / "transfer", shutil.copytree("transfer", tmp_path / "late")
    mishear("transfer", "auto", "--out", kept, "--resume")
    assert lines(kept / "results.jsonl") == lines(old / "transfer" / "results.jsonl")
    mishear("evaluate", "--out", "auto", "--resume")
    mishear("transfer", "auto", "--out", late, "--resume")
    assert lines(late / ASIDE / "results.jsonl") == lines(old / "transfer" / "results.jsonl")[1:]
    clean, attacked = (tmp_path / "old" / "auto" / row.audio for row in read_results(tmp_path / "old" / "auto"))
    shutil.copyfile(clean, attacked)
    assert "the attacked audio was" in refused("transfer", "auto", "--out", late, "--resume")


@pytest.mark.parametrize(
    ("kind", "moved"), [(partial(api.load, "ds2-sample"), []), (OtherCtc, [0.3]), (Wrapped, [0, 0.3])]
)
def test_what_is_set_aside_follows_the_kind_of_model(tmp_path, manifest, no_report, kind, moved):
    model = kind()
    run = tmp_path / "run"
    options = {"attack": "universal", "fit_data": manifest, "steps": 1, "eps": [0, 0.3], "limit": 1, "checks": 0}
    api.evaluate(model, "sample", out=run, **options)
    for name, key in ("results.jsonl", "format_version"), ("run.json", "row_version"):
        (run / name).write_text((run / name).read_text().replace(f'"{key}": 6', f'"{key}": 3'))
    patterns = contents(run / "patterns")
    api.evaluate(model, "sample", out=run, resume=True, **options)
    assert sorted(row.eps for row in read_results(run) if row.format_version == 6) == moved
    assert contents(run / ASIDE / "patterns") == (patterns if moved else {})
    assert len(read_results(run)) == 2


def test_audio_that_was_misread_is_known_and_its_old_fingerprint_too(test_data):
    names = ["whole.wav", "variable-rate.mp3", "opposed-channels.flac"]
    utterances = [Utterance(name, test_data / "inputs" / name, ("GO",)) for name in names]
    assert list(map(was_misread, utterances)) == [False, True, True]
    stored = "3 utterances (#17c57b8d)"  # by 0.7.0, which read 2.4 s of the MP3
    assert has_earlier_fingerprint(stored, utterances, [7.7, 7.732, 7.7])
    assert not has_earlier_fingerprint(stored, utterances[::-1], [7.7, 7.732, 7.7])


def test_the_first_releases_evaluation_resumes(mishear, repository, tmp_path, no_report):
    stored = repository / "tests" / "stored" / "v1" / "evaluate"
    run = shutil.copytree(stored, tmp_path / "run")
    (run / "results.jsonl").write_text(lines(stored / "results.jsonl")[0] + "\n")
    mishear("evaluate", "--out", run, "--resume")
    assert lines(run / "results.jsonl")[0] == lines(stored / "results.jsonl")[0]
    assert [(row.eps, row.target) for row in read_results(run)] == [(0, "go"), (0.3, "go")]


@pytest.mark.parametrize(
    ("options", "rate", "versions"),
    [
        (["--attack", "auto"], 16000, [5, 6]),
        (["--attack", "pgd"], 16000, [5, 5]),
        (["--attack", "pgd"], 8000, [5, 6]),
        (["--attack", "pgd", "--survive", "room"], 16000, [6, 6]),
    ],
)
def test_of_version_5_only_what_changed_is_measured_again(mishear, utterances, tmp_path, options, rate, versions):
    soundfile.write(tmp_path / "clip.wav", resample_poly(soundfile.read(utterances[0].path)[0], rate, 16000), rate)
    (manifest := tmp_path / "manifest.tsv").write_text(f"path\ttext\nclip.wav\t{utterances[0].texts[0]}\n")
    run, options = tmp_path / "run", ["--eps", 0, 0.1, "--steps", 2, "--checks", 0, *options]
    mishear("evaluate", "--recognizer", "ds2-an4", "--data", manifest, *options, "--out", run)
    rows = run / "results.jsonl"
    rows.write_text(rows.read_text().replace('"format_version": 6', '"format_version": 5'))
    mishear("evaluate", "--out", run, "--resume")
    assert [row.format_version for row in read_results(run)] == versions
