"""All that is wrong with the data is named before a job starts, and audio is decoded only once."""

import logging
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import soundfile

from mishear.benchmarks.index import generate_tree, start
from mishear.core import audio
from mishear.core.download import cache_folder
from mishear.core.errors import InputError
from mishear.datamodules import SpeechDataModule, index
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.corpus import check_apart
from mishear.datamodules.mixing.options import MixtureOptions
from mishear.datamodules.mixing.pairing import mix_speakers
from mishear.datamodules.screening import TextCheck, screen

FAULTS = {
    "gone": "missing",
    "junk": "unreadable",
    "untold": "without a transcript",
    "symbols": "with a text that cannot be spelled or fitted",
    "wordy": "with a text that cannot be spelled or fitted",
}


@pytest.fixture
def damaged(manifest, utterances):
    """The three good utterances, and one with each fault."""
    for name in FAULTS:
        shutil.copyfile(utterances[0].path, manifest.with_name(f"{name}.wav"))
        manifest.with_name(f"{name}.txt").write_text({"symbols": "gate \u03a9", "wordy": "go " * 99}.get(name, "go"))
    manifest.with_name("gone.wav").unlink()
    manifest.with_name("untold.txt").unlink()
    manifest.with_name("junk.wav").write_text("junk")
    manifest.write_text(manifest.read_text() + "".join(f"{name}.wav,{name}.txt\n" for name in FAULTS))
    return manifest


@pytest.fixture
def evaluation(tmp_path):
    return ["evaluate", "--recognizer", "ds2-an4", "--attack", "fgsm", "--eps", 0.1, "--out", tmp_path / "run"]


@pytest.fixture
def logged(caplog, monkeypatch):
    """A command that ran earlier may have taken the package's log for itself."""
    monkeypatch.setattr(logging.getLogger("mishear"), "propagate", True)
    caplog.set_level(logging.INFO, "mishear")
    return caplog


@pytest.fixture
def listed(manifest):
    return open_corpus(str(manifest)).read("test")


@pytest.fixture
def decoded(monkeypatch):
    paths, decode = [], audio.decode_speech
    monkeypatch.setattr(audio, "decode_speech", lambda path: paths.append(path) or decode(path))
    return paths


@pytest.mark.parametrize("as_folder", [False, True])
def test_every_fault_is_named_before_the_job_starts(mishear, evaluation, damaged, tmp_path, as_folder):
    *lines, last = mishear(*evaluation, "--data", damaged.parent if as_folder else damaged, status=2).err.splitlines()
    assert sorted(name for line in lines for name in FAULTS if f"/{name}." in line) == sorted(FAULTS)
    for part in "5 of 8", "1 missing", "1 unreadable", "1 without a transcript", "2 with a text", "--skip_bad":
        assert part in last
    assert not (tmp_path / "run").exists()


def test_skip_bad_serves_the_rest_and_names_what_it_left(damaged, utterances, trained, logged):
    data = SpeechDataModule(damaged, text_checks=[TextCheck(trained.recognizer)], skip_bad=True)
    assert {name for batch in data.test_dataloader() for name in batch.ids} == {u.id for u in utterances}
    assert all(f"/{name}." in logged.text for name in FAULTS)
    assert "Left out 5 of 8 utterances" in logged.text


def test_what_is_left_out_is_returned_with_its_reason(damaged, trained):
    screened = screen(open_corpus(str(damaged)).read("test"), [TextCheck(trained.recognizer)], True, max_seconds=2.5)
    reasons = {item.id: item.reason for item in screened.left_out}
    assert reasons.pop(screened.left_out[0].id) == "longer than --max_seconds"
    assert reasons == FAULTS
    assert screened.seconds == [soundfile.info(u.path).duration for u in screened.utterances]


def test_nothing_left_is_said_plainly(mishear, evaluation, manifest):
    for path in manifest.parent.glob("*.wav"):
        path.unlink()
    last = mishear(*evaluation, "--data", manifest, "--skip_bad", status=2).err.splitlines()[-1]
    assert "none of the 3 utterances can be used (3 missing)" in last


def test_dropped_accents_are_announced_and_stay_in_the_reference(manifest, listed, trained, logged):
    listed[0].path.with_suffix(".txt").write_text(said := "Café, s\u2019il!", encoding="utf-8")
    speech = SpeechDataModule(manifest, text_checks=[TextCheck(trained.recognizer)]).speech("test")
    assert f"lacks é, so accents are dropped to spell 1 utterance(s), such as {listed[0].id}" in logged.text
    assert speech.utterances[0].texts == (said,)


@pytest.mark.parametrize("samples", [8000, 16000, 31999])
def test_a_text_fits_up_to_the_last_frame(trained, samples):
    frames = trained.recognizer.frame_count(samples)
    for fitting in ("AB" * frames)[:frames], "A" * ((frames + 1) // 2):
        trained.recognizer.check_text(fitting, samples)
        with pytest.raises(InputError, match=f"the audio has {frames};"):
            trained.recognizer.check_text(fitting + "A", samples)


def test_librispeech_audio_without_a_line_is_named(librispeech, tmp_path):
    split = shutil.copytree(librispeech / "dev-clean", tmp_path / "dev", copy_function=shutil.copyfile)
    transcript = min(split.rglob("*.trans.txt"))
    first, *rest = transcript.read_text().splitlines(keepends=True)
    transcript.write_text("".join(rest))
    with pytest.raises(InputError, match=f"{first.split()[0]}.flac has no line"):
        screen(open_corpus(str(split)).read("test"))


def test_every_bad_file_of_a_mixture_is_named(listed):
    listed[0].path.unlink()
    listed[1].path.write_text("junk")
    with pytest.raises(InputError) as raised:
        screen(mix_speakers(listed[:2], 2, MixtureOptions()))
    assert all(u.path.name in str(raised.value) for u in listed[:2])


def test_a_link_to_training_audio_is_not_other_data(listed, tmp_path):
    (tmp_path / "link.wav").symlink_to(listed[0].path)
    (tmp_path / "folder").symlink_to(listed[0].path.parent)
    for path in tmp_path / "link.wav", tmp_path / "folder" / listed[0].path.name:
        with pytest.raises(InputError, match=f"{listed[0].path.name} is in both"):
            check_apart(listed, [listed[0]._replace(audio=path)], "two")


def test_only_a_changed_file_is_decoded_again(listed, decoded, manifest):
    files = set(manifest.parent.iterdir())
    first = screen(listed)
    assert (screen(listed), screen(listed[1:]).seconds, len(decoded)) == (first, first.seconds[1:], 3)
    path, status = listed[0].path, listed[0].path.stat()
    shutil.copyfile(listed[1].path, path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert screen(listed).seconds[0] == first.seconds[1]
    path.write_bytes(bytes(path.stat().st_size))
    with pytest.raises(InputError, match=path.name):
        screen(listed)
    assert decoded[3:] == [path, path]
    assert set(manifest.parent.iterdir()) == files


def test_a_mixture_is_rendered_again_only_if_one_of_its_files_changed(listed, decoded):
    mixtures = mix_speakers(listed[:2], 2, MixtureOptions())
    assert screen(mixtures) == screen(mixtures)
    assert len(decoded) == 2
    os.utime(mixtures[0].mixture.sources[1], (1, 1))
    assert screen(mixtures).seconds == [soundfile.info(listed[1].path).duration]
    assert len(decoded) == 4


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:30] + b"?" + data[31:]]
)
def test_a_damaged_index_is_built_again(listed, decoded, damage):
    first = screen(listed)
    (file,) = cache_folder().rglob("*.gz")
    file.write_bytes(damage(file.read_bytes()))
    assert screen(listed) == screen(listed) == first
    assert len(decoded) == 6


def test_an_interrupted_build_keeps_what_it_had(listed, decoded, monkeypatch):
    def interrupted(items, title, *_):
        for number, item in enumerate(items):
            if title == "indexing audio" and number == 2:
                raise KeyboardInterrupt
            yield item

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(index, "tracked", interrupted)
        screen(listed)
    decoded.clear()
    screen(listed)
    assert decoded == [listed[2].path]


def test_a_long_build_saves_on_the_way_in_case_it_is_killed(listed, monkeypatch):
    def watched(items, title, *_):
        for item in items:
            if title == "indexing audio":
                is_saved.append(any(cache_folder().rglob("*.gz")))
            yield item

    is_saved = []
    monkeypatch.setattr(index, "tracked", watched)
    monkeypatch.setattr(index, "_SECONDS_BETWEEN_SAVES", 0)
    screen(listed)
    assert is_saved == [False, True, True]


def test_jobs_that_index_at_once_agree(listed, decoded):
    with ThreadPoolExecutor(4) as jobs:
        results = list(jobs.map(screen, [listed] * 4))
    decoded.clear()
    assert results == [screen(listed)] * 4
    assert not decoded


def test_a_cache_that_cannot_be_written_stops_nothing(manifest, monkeypatch, logged):
    monkeypatch.setenv("MISHEAR_CACHE", str(manifest / "cache"))
    assert sum(len(batch.ids) for batch in SpeechDataModule(manifest).test_dataloader()) == 3
    assert "Cannot save an index" in logged.text


def test_a_later_start_on_a_generated_librispeech_decodes_nothing(tmp_path, tiny, decoded):
    generate_tree(tmp_path, {"train-clean-100": 100, "dev-clean": 10}, ["HELLO", "THERE"])
    assert start(tmp_path, tiny) == start(tmp_path, tiny) == "100 + 10 utterances, 0 h"
    assert len(decoded) == 110


def test_training_names_the_faults_of_both_its_sets_and_counts_what_it_skips(
    mishear, refused, tiny_training, manifest, tmp_path
):
    corpus = open_corpus(str(manifest))
    lost = [corpus.read(split)[0].path for split in ("train", "validation")]
    for path in lost:
        path.unlink()
    command = [*tiny_training, "--data", manifest, "--epochs", 1, "--out", tmp_path / "run"]
    line = refused(*command)
    assert all(path.name in line for path in lost)
    assert "Left out 2: missing." in mishear(*command, "--validation", "sample", "--limit", 3, "--skip_bad").err
    assert "2 utterances" in (tmp_path / "run" / "report.html").read_text()


def test_an_evaluation_counts_what_it_left_out(mishear, manifest, utterances, tmp_path, read_summary):
    (manifest.parent / f"{utterances[0].id}.wav").unlink()
    options = ["--eps", 0, "--skip_bad", "--max_seconds", 2.5, "--out", tmp_path / "run"]
    printed = mishear("evaluate", "--recognizer", "ds2-an4", "--data", manifest, *options)
    assert [(cell["utterances"], cell["left_out"]) for cell in read_summary(tmp_path / "run")] == [("1", "2")]
    assert "1 missing" in printed.out and "1 longer than --max_seconds" in printed.out
    mishear("transfer", tmp_path / "run", "--out", tmp_path / "again")
    assert [cell["left_out"] for cell in read_summary(tmp_path / "again")] == ["2"]
