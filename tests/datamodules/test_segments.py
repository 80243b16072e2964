"""A part of a recording has the samples of that span of the whole file, and is read without decoding the rest."""

import datetime
import gzip
import json
import sys

import av
import numpy as np
import openpyxl
import pytest
import soundfile
import torch

from mishear.core import audio_spans
from mishear.core.audio import read_audio, resample
from mishear.core.errors import InputError
from mishear.datamodules import MixingConfig, MixtureDataModule, SpeechDataModule, segments
from mishear.datamodules.batching import BatchKey
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.corpus import Corpus, Utterance, check_apart
from mishear.datamodules.index import contents
from mishear.datamodules.segments import Segment

SPANS = [(0.0, 1.0), (1.25, 2.5), (3.3331, 4.75), (5.5, None)]
SAID = ["ONE", "TWO", "THREE", "FOUR"]


@pytest.fixture(scope="module")
def talk(librispeech):
    """Seven seconds of real speech."""
    return torch.cat([read_audio(path) for path in sorted(librispeech.glob("dev-clean/*/*/*.flac"))[:3]])[:112_000]


@pytest.fixture
def call(talk, tmp_path):
    soundfile.write(tmp_path / "call.wav", talk.numpy(), 16000, subtype="FLOAT")
    return tmp_path / "call.wav"


@pytest.fixture
def decoded(monkeypatch):
    """The files that were decoded whole. Even short ones are read by seeking."""
    paths, decode = [], audio_spans.decode_speech
    monkeypatch.setattr(audio_spans, "decode_speech", lambda path: paths.append(path) or decode(path))
    monkeypatch.setattr(segments, "_SHORTEST_MAPPED", 0)
    return paths


def encode(path, codec, rate, channels):
    layout = "mono" if len(channels) == 1 else "stereo"
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(resample(torch.stack(channels), 16000, rate).numpy(), "fltp", layout)
        frame.rate, frame.pts = rate, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    return path


def span(whole, start, end):
    return whole[round(start * 16000) : end and round(end * 16000)]


def heard(data):
    speech = SpeechDataModule(data).speech("test")
    return [(u.id, *u.texts, speech[BatchKey([n], 0)].audio[0]) for n, u in enumerate(speech.utterances)]


def assert_hears_the_spans(data, talk, ids):
    found = heard(data)
    assert [row[:2] for row in found] == list(zip(ids, SAID, strict=True))
    assert all(torch.equal(row[2], span(talk, *own)) for row, own in zip(found, SPANS, strict=True))


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.parametrize(
    ("name", "codec", "rate", "gains", "tolerance"),
    [
        ("a.wav", "pcm_s16le", 16000, [1], 0),
        ("a.flac", "flac", 16000, [1, -1], 0),
        ("a.aiff", "pcm_s16be", 16000, [1], 0),
        ("a.wav", "pcm_mulaw", 8000, [1], 1e-6),
        ("a.wav", "pcm_f32le", 44100, [9, 0], 1e-6),
        ("a.mp3", "libmp3lame", 22050, [1, 0.5], 1e-5),
        ("a.opus", "libopus", 48000, [1], 1e-3),
        ("a.webm", "libopus", 48000, [1], 1e-3),
        ("a.m4a", "aac", 16000, [1], 0.03),  # its decoder fills some bands with random noise
    ],
)
def test_a_part_equals_its_span_of_the_whole(talk, tmp_path, decoded, name, codec, rate, gains, tolerance):
    path = encode(tmp_path / name, codec, rate, [gain * talk for gain in gains])
    whole, parts = read_audio(path), [Segment(path, *own) for own in SPANS]
    for part, content, own in zip(parts, contents(parts), SPANS, strict=True):
        expected, clip = span(whole, *own), part.read()
        assert len(clip) == len(expected) == round(content.seconds * 16000)
        assert (clip - expected).norm() <= tolerance * expected.norm()
    assert decoded == [path]


def test_channels_are_chosen_from_the_whole_recording(talk, tmp_path, decoded):
    turns = torch.arange(len(talk)) < 48000
    path = encode(tmp_path / "a.wav", "pcm_f32le", 16000, [talk * turns, talk * ~turns])
    both, right = Segment(path, 4, 5), Segment(path, 4, 5, (1,))
    contents([both, right])
    assert torch.equal(both.read(), span(talk, 4, 5) / 2)
    assert torch.equal(right.read(), span(talk, 4, 5))
    assert len(decoded) == 2
    assert "has 2 channel(s), so no channel 2" in contents([Segment(path, 4, 5, (2,))])[0].detail


def test_joined_and_replaced_files_are_still_read_rightly(call, talk, decoded):
    contents([Segment(call, 1, 2)])
    call.write_bytes(call.read_bytes() * 2)
    assert torch.equal(Segment(call, 6, 8).read(), span(talk.repeat(2), 6, 8))


def test_a_file_whose_seeks_are_only_estimates_is_still_read_exactly(talk, tmp_path, decoded):
    path = encode(tmp_path / "a.wav", "adpcm_ima_wav", 16000, [talk])
    contents([Segment(path)])
    assert torch.equal(Segment(path, 5, 6).read(), span(read_audio(path), 5, 6))


def test_nemo_offsets(call, talk):
    records = [
        {"duration": 1},
        {"offset": 1.25, "duration": 1.25},
        {"offset": 3.3331, "duration": 1.4169},
        {"offset": 5.5},
    ]
    records = [{"audio_filepath": call.name, "text": text} | own for own, text in zip(records, SAID, strict=True)]
    ids = ["call@0-1", "call@1.25-2.5", "call@3.3331-4.75", "call@5.5-end"]
    assert_hears_the_spans(write_lines(call.with_name("m.json"), records), talk, ids)


def test_an_offset_of_0_is_a_part_unless_the_duration_is_the_files(call, talk):
    def manifest(**times):
        return write_lines(call.with_name("m.json"), [{"audio_filepath": call.name, "text": "GO", **times}])

    assert torch.equal(heard(manifest(offset=0, duration=2))[0][2], span(talk, 0, 2))
    rosters = [SpeechDataModule(manifest(**own)).speech("test").roster for own in ({}, {"offset": 0, "duration": 6.9})]
    assert rosters[0] == rosters[1]


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("start;end", ["0;1", "1,25;2,5", "3,3331;4,75", "5,5;"]),
        ("Start time (mm:ss);End", [";0:01", "0:01.25;00:00:02,500", "3.3331 s;0m 4.75s", "5500 ms;"]),
        ("begin_ms;stop_ms", ["0;1 000", "1250;2500", "3333.1;4750", "5500;"]),
        ("start_ms;end_ms", ["0;1.000", "1.250;2.500", "3.333,1;4.750", "5.500;"]),
        ("offset;duration", ["0;1", "1.25;1.25", "3.3331;1.4169", "5.5;"]),
    ],
)
def test_a_sheets_times_as_people_write_them(call, talk, header, times):
    rows = [f"call.wav;{own};{text}\n" for own, text in zip(times, SAID, strict=True)]
    call.with_name("m.csv").write_text("".join([f"file;{header};text\n", *rows]))
    ids = ["call@0-1", "call@1.25-2.5", "call@3.3331-4.75", "call@5.5-end"]
    assert_hears_the_spans(call.with_name("m.csv"), talk, ids)


def test_a_workbooks_time_cells(call):
    book = openpyxl.Workbook()
    book.active.append(["path", "start", "end", "text"])
    book.active.append(["call.wav", datetime.time(0, 0, 1, 250000), datetime.timedelta(seconds=62.5), "GO"])
    book.save(call.with_name("m.xlsx"))
    assert open_corpus(call.with_name("m.xlsx")).read("test")[0].audio == Segment(call, 1.25, 62.5)


@pytest.fixture
def kaldi(call):
    (folder := call.parent / "data" / "test").mkdir(parents=True)
    (folder / "wav.scp").write_text("rec\tcall.wav\n")  # from the recipe's folder
    (folder / "segments").write_text("".join(f"u{n} rec {a} {b or -1}\n" for n, (a, b) in enumerate(SPANS)))
    (folder / "text").write_text("".join(f"u{n} {text}\n" for n, text in enumerate(SAID)))
    (folder / "utt2spk").write_text("u0 ann\nu1 bob\nu2 ann\nu3 u3\n")
    return folder


def test_a_kaldi_folder(kaldi, talk):
    assert_hears_the_spans(kaldi, talk, ["u0", "u1", "u2", "u3"])
    assert [u.speaker for u in open_corpus(kaldi.parent).read("test")] == ["ann", "bob", "ann", None]
    (kaldi / "segments").unlink()
    (kaldi / "text").write_text("rec ALL OF IT\nu9 NO AUDIO\n")
    data = SpeechDataModule(kaldi / "wav.scp", skip_bad=True)
    assert (data.speech("test").seconds, [own.reason for own in data.left_out]) == ([7.0], ["missing"])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("wav.scp", "rec touch {}/ran |\n", "wav.scp, line 1: the audio is a shell command, which is never run"),
        ("wav.scp", "rec file://{}/call.wav\n", "a URL, which is never fetched"),
        ("wav.scp", "rec raw.ark:14\n", "an audio file of its own"),
        ("segments", "u0 rec 1\n", "segments, line 1: expected an id, a recording"),
        ("segments", "u0 other 1 2\n", "the recording other is not in wav.scp"),
        ("text", "u0 A\nu0 B\n", "line 2: u0 is listed a second time"),
    ],
)
def test_a_bad_kaldi_folder_is_refused(kaldi, tmp_path, name, content, cause):
    (kaldi / name).write_text(content.format(tmp_path))
    with pytest.raises(InputError, match=cause):
        heard(kaldi)
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def cut(talk, tmp_path):
    """The right channel of a file from 1 s on, with three supervisions."""
    lhotse = pytest.importorskip("lhotse")
    soundfile.write(tmp_path / "a.wav", np.stack([talk.flip(0), talk], axis=1), 16000, subtype="FLOAT")
    spoken = [
        lhotse.SupervisionSegment(f"s{n}", "a", start, 1.5, channel=1, text=SAID[n], speaker="Ann")
        for n, start in enumerate([0.25, 2, 4])
    ]
    return lhotse.MonoCut("c", 1, 6, 1, spoken, recording=lhotse.Recording.from_file(tmp_path / "a.wav"))


def test_lhotse_cuts_give_the_audio_that_lhotse_loads(cut, tmp_path):
    cut.cut_into_windows(3).to_file(tmp_path / "cuts.jsonl.gz")  # which puts the second supervision in two cuts
    found = heard(tmp_path / "cuts.jsonl.gz")
    assert [row[:2] for row in found] == [("s0", "ONE"), ("s1", "TWO"), ("s2", "THREE")]
    for row, own in zip(found, cut.trim_to_supervisions(), strict=True):
        assert np.array_equal(row[2], own.load_audio()[0])


def test_lhotse_cuts_that_change_their_audio_are_named(cut, tmp_path):
    cuts = [cut.resample(8000), cut.perturb_speed(1.1), cut.pad(9).with_id("padded"), cut.drop_supervisions()]
    data = SpeechDataModule(write_lines(tmp_path / "cuts.jsonl", [own.to_dict() for own in cuts]), skip_bad=True)
    assert data.speech("test").seconds == [1.5] * 3
    causes = [own.detail.partition(": the cut ")[2] for own in data.left_out]
    assert causes == ["c_sp1.1 changes its audio by Speed", "padded is mixed or padded", "c has no supervision"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({"type": "command", "source": "touch {}/ran"}, "line 1: the audio is a shell command"),
        ({"type": "url", "source": "file://{}/a.wav"}, "a URL, which is never fetched"),
        ({"kind": "file", "source": ""}, "line 1 is not a valid Lhotse cut"),
    ],
)
def test_only_files_are_read_from_lhotse_cuts(cut, tmp_path, source, cause):
    record = cut.to_dict()
    record["recording"]["sources"][0] |= source | {"source": source["source"].format(tmp_path)}
    with pytest.raises(InputError, match=cause):
        heard(write_lines(tmp_path / "cuts.jsonl", [record]))
    assert not (tmp_path / "ran").exists()


def test_a_missing_extra_or_a_broken_archive_is_one_line(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "lhotse", None)
    packed = gzip.compress(b'{"type": "MonoCut"}')
    for content, cause in (packed, r"pip install 'mishear\[lhotse\]'"), (packed[:-9], "as gzipped UTF-8 text"):
        (tmp_path / "cuts.jsonl.gz").write_bytes(content)
        with pytest.raises(InputError, match=cause):
            heard(tmp_path)


def parts(*audio):
    return Corpus.unsplit("parts", [Utterance(str(n), own, ("GO",)) for n, own in enumerate(audio)].copy)


def test_each_part_has_its_own_identity(call, talk, tmp_path):
    first, second, later = parts(Segment(call, 0, 1), Segment(call, 1, 2), Segment(call, 1.01, 2.01)).read("test")
    check_apart([first], [second], "two")
    soundfile.write(tmp_path / "cut.flac", span(talk, 1, 2).numpy(), 16000)
    with pytest.raises(InputError, match=r"call.wav from 1 s to 2 s is in both the two data, the second time as .*cut"):
        check_apart([first, second], parts(tmp_path / "cut.flac").read("test"), "two")
    assert len({own.checksum for own in contents([first.audio, second.audio, later.audio])}) == 3


def test_bad_parts_are_skipped_at_the_start_and_later(call, tmp_path):
    times = [(1, 2), (6.5, 7.3), (6, 9), (8, None), (3, 2)]
    data = SpeechDataModule(parts(*(Segment(call, *own) for own in times), Segment(tmp_path / "gone")), skip_bad=True)
    assert data.speech("test").seconds == [1, 0.5]
    assert [own.reason for own in data.left_out] == ["cut short", "cut short", "unreadable", "missing"]
    call.unlink()
    assert not any(batch.ids for batch in data.test_dataloader())
    assert {name: own.reason for name, own in data.lost.items()} == {"0": "missing", "1": "missing"}


@pytest.mark.parametrize(("recordings", "held_out"), [(10, 10), (2, 2)])
def test_a_recordings_parts_are_held_out_together_if_one_can_be_spared(tmp_path, recordings, held_out):
    corpus = parts(*(Segment(tmp_path / str(n), start, start + 1) for start in range(10) for n in range(recordings)))
    train, validation = ({u.path for u in corpus.read(split)} for split in ("train", "validation"))
    assert (len(corpus.read("validation")), train.isdisjoint(validation)) == (held_out, recordings == 10)


def test_parts_are_mixed_as_files_are(kaldi):
    data = MixtureDataModule(kaldi, validation=kaldi, mixing=MixingConfig(seconds=0.5), batch_size=1)
    assert next(iter(data.train_dataloader())).sources.shape == (1, 2, 8000)
    assert all(batch.audio.shape[1] <= 24000 for batch in data.test_dataloader())
