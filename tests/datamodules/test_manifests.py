"""Every kind of manifest, however it was saved, gives the same utterances or names what is wrong."""

import csv
import json
import os
import shutil

import openpyxl
import pytest
import soundfile

from mishear.core.audio import read_audio
from mishear.core.errors import InputError
from mishear.datamodules import SpeechDataModule
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.mixing.options import MixtureOptions
from mishear.datamodules.mixing.pairing import mix_speakers
from mishear.datamodules.screening import screen

ROWS = [("wav/a.wav", "Yes, go; now."), ("wav/b.wav", 'He said "stop", twice'), ("wav/c.wav", "Café, then")]


def listing(path, split="test"):
    return [(u.id, u.path, *u.texts, u.speaker, u.fault) for u in open_corpus(str(path)).read(split)]


def expected(folder, speakers=(None,) * 3):
    return [(name[4], folder / name, text, who, None) for (name, text), who in zip(ROWS, speakers, strict=True)]


def write_csv(path, rows, before="", **dialect):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        file.write(before)
        csv.writer(file, **dialect).writerows(rows)
    return path


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def write_lines(path, records):
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), encoding="utf-8")
    return path


def test_every_kind_gives_the_same_batches_of_real_speech(manifest, utterances, tmp_path):
    folder, rows = manifest.parent, [(f"{u.id}.wav", u.texts[0].capitalize() + ".") for u in utterances]
    nemo = [
        {"audio_filepath": n, "duration": round(soundfile.info(folder / n).duration, 1), "text": t} for n, t in rows
    ]
    voice = tmp_path / "voice"
    shutil.copytree(folder, voice / "clips")
    write_csv(voice / "test.tsv", [("client_id", "path", "sentence"), *[("x", *row) for row in rows]], delimiter="\t")
    kinds = [
        manifest,
        folder,
        voice,
        write_lines(folder / "nemo.json", nemo),
        write_workbook(folder / "m.xlsx", A=rows),
    ]
    expected = {u.id: (u.texts[0], read_audio(u.path).tolist()) for u in utterances}
    for data in kinds:
        batches = SpeechDataModule(data, batch_size=1).test_dataloader()
        assert {b.ids[0]: (b.texts[0][0].upper().strip("."), b.audio[0].tolist()) for b in batches} == expected


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize(
    ("before", "rows"),
    [
        ("", ROWS),
        ("Recordings\r\n\r\n", [row[::-1] for row in ROWS]),
        ("", [(path.replace("/", "\\"), text) for path, text in ROWS]),
        ("sep={}\r\n", [("Audio File", "TRANSCRIPT"), *ROWS]),
        ("Words, as of March; draft\r\n", [("", ""), ("path", "text"), ROWS[0], ("", ""), ("path", "text"), *ROWS[1:]]),
        ("", [("", "Sentence", "name", "File_Path", ""), *[(1, text, path[4:], path, "") for path, text in ROWS]]),
    ],
)
def test_a_sheet_reads_the_same_however_it_was_saved(tmp_path, separator, before, rows):
    path = write_csv(tmp_path / "M.CSV", rows, before.format(separator), delimiter=separator)
    assert listing(path) == expected(tmp_path)


def test_a_workbook_is_read_from_the_sheet_that_lists_audio(tmp_path):
    rows = [
        ["Calls"],
        [],
        [None, "Path", "Text", "Speaker ID"],
        *[[None, *row, who] for who, row in zip((7, "Al", "AL"), ROWS, strict=True)],
    ]
    assert listing(write_workbook(tmp_path / "m.xlsx", Notes=[["by Ann"]], Calls=rows)) == expected(
        tmp_path, ("7", "al", "al")
    )
    with pytest.raises(InputError, match=r"several sheets \(Train, Test\)"):
        listing(write_workbook(tmp_path / "m.xlsx", Train=rows, Test=rows))


def test_a_line_break_in_a_quoted_text_is_a_space(tmp_path):
    assert listing(write_csv(tmp_path / "m.csv", [(p, t.replace(" ", "\n")) for p, t in ROWS])) == expected(tmp_path)


@pytest.mark.parametrize("title", ["", "Common Voice\n"])
def test_common_voice_keeps_its_quotes_speakers_and_splits(tmp_path, title):
    (tmp_path / "clips").mkdir()
    sentences = ['"Wait, he said.', "No.", 'It is late," she said.', '"Go."']
    for split in ("train", "dev", "test"):
        lines = [f"who{n % 2}\t{split}{n}.mp3\t9f\t{text}\t2\t\ten\t\n" for n, text in enumerate(sentences)]
        header = "client_id\tpath\tsentence_id\tsentence\tup_votes\tage\tlocale\tsegment\n"
        (tmp_path / f"{split}.tsv").write_text(title + header + "".join(lines))
    for split, name in ("train", "train"), ("validation", "dev"), ("test", "test"):
        assert listing(tmp_path, split) == [
            (f"{name}{n}", tmp_path / "clips" / f"{name}{n}.mp3", text, f"who{n % 2}", None)
            for n, text in enumerate(sentences)
        ]
    assert listing(tmp_path / "dev.tsv") == listing(tmp_path, "validation")


@pytest.mark.parametrize("name", ["m.json", "m.jsonl"])
def test_nemo_lines_are_known_by_their_content(tmp_path, name):
    records = [{"audio_filepath": p.replace("/", "\\"), "Text": t, "offset": 0, "speaker": 7} for p, t in ROWS]
    records[0]["Text"] = records[0]["Text"].replace(" ", "\u2028")
    assert listing(write_lines(tmp_path / name, records)) == expected(tmp_path, "777")
    assert listing(write_lines(tmp_path / name, records[:1])) == expected(tmp_path, "777")[:1]


def test_a_duration_that_is_not_the_files_is_a_fault(utterances, tmp_path):
    parts = [{}, {"duration": 1}, {"offset": 0, "duration": 9}]
    records = [{"audio_filepath": str(u.path), "text": "GO"} | part for u, part in zip(utterances, parts, strict=True)]
    listed = open_corpus(str(write_lines(tmp_path / "m.json", records))).read("test")
    screened = screen(listed, skip_bad=True)
    assert [u.id for u in screened.utterances] == [utterances[0].id]
    assert [(item.id, item.reason) for item in screened.left_out] == [
        (utterances[1].id, "longer than listed"),
        (utterances[2].id, "cut short"),
    ]
    with pytest.raises(InputError, match="its text is for the first 1 s"):
        screen(mix_speakers(listed[:2], 2, MixtureOptions()))


def test_a_folder_pairs_audio_with_texts_and_drops_neither_in_silence(tmp_path):
    files = {"A.WAV": "", "a.TXT": "one", "deep/b.mp3": "", "deep/b.mp3.txt": "\ufefftwo\r\nlines", "deep/._b.mp3": ""}
    for name, text in (files | {"c.flac": "", "d.txt": "four", "README.txt": "hello"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    assert [(name, text, fault and fault.reason) for name, _, text, _, fault in listing(tmp_path)] == [
        ("A", "one", None),
        ("c", "", "without a transcript"),
        ("d.txt", "", "missing"),
        ("b", "two lines", None),
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.csv", "a.wav,yes\nb.wav,no, never\n", "line 2: expected an audio file and its text"),
        ("m.csv", "a.wav,3.1,yes\n", "line 1: .* column names path, text"),
        ("m.csv", "a.wav,1.5\nb.wav,2\n", "numbers where texts should be"),
        ("m.tsv", "/corpus\na.wav\t48000\n", "numbers where texts should be"),
        ("m.csv", "file,Words,utterance\na.wav,2,go on\n", "numbers where texts should be"),
        ("m.csv", "path,start_sample,end_sample,text\na.wav,1,9,yes\n", "give the times in seconds"),
        ("m.csv", "Call centre, March\na.wav,yes\n", "line 1: .* text or title that holds the separator"),
        ("m.csv", "a.wav yes\nb.wav,no\n", "line 1"),
        ("m.csv", "path,text\na.wav,yes\nb.wav,no, never\n", "line 3: 3 cells under 2"),
        ("m.csv", "path,text,note\na.wav,yes,\nb.wav,no, never,\n", "line 3: 4 cells under 3"),
        ("m.csv", 'path,text\na.wav,"yes\nb.wav,no"\nc.wav,go\n', "line 2: a quote is left open"),
        ("m.csv", 'path,text\na.wav,"yes\nb.wav,no\n', "line 2: a quote is left open"),
        ("m.csv", 'path,text\na.wav,"yes\nb.wav\tno"\n', "line 2: a quote is left open"),
        ("m.csv", "path,text\na.wav,yes\n,no\n", "line 3 names no audio file"),
        ("m.csv", "path,text,transcript\na.wav,yes,no\n", "both 'text' and 'transcript'"),
        ("m.csv", "clean,noisy,text\na.wav,b.wav,yes\n", "only one, 'path'"),
        ("m.csv", "path,Start (s),text\na.wav,2024-03-01 09:00,yes\n", "line 2: .* is not a time in the recording"),
        ("m.csv", "path;start;end;text\na.wav;0;1,500;yes\n", "'1,500' under 'end' could be a decimal or thousands"),
        ("m.csv", "path,start,offset,text\na.wav,1,2,yes\n", "both 'start' and 'offset'"),
        ("m.json", '{"audio_filepath": "a.wav", "text": ""}\n\n{"audio_filepath": \n', "not valid JSON at line 3"),
        ("m.json", '{"audio_filepath": "a.wav", "text": ""}\n{"text": ""}\n', "line 2: expected .* audio_filepath"),
        ("m.json", '{"audio_filepath": "a.wav", "text": "", "offset": "0:05"}', "offset must be a number"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        listing(tmp_path / name)


@pytest.mark.parametrize(
    "content", ["a.wav,yes\nb.wav,\n", "path,text\na.wav,yes\nb.wav,#NAME?\n", "a.wav,t.txt\nb.wav,gone.txt\n"]
)
def test_a_row_without_a_text_is_not_taken_for_silence(tmp_path, content):
    (tmp_path / "t.txt").write_text("yes")
    (tmp_path / "m.csv").write_text(content)
    first, second = open_corpus(str(tmp_path / "m.csv")).read("test")
    assert (first.texts, first.fault, second.fault.reason) == (("yes",), None, "without a transcript")


@pytest.mark.parametrize("name", ["m.csv", "m.json"])
def test_a_manifest_past_the_limit_is_refused_unread(refused, tmp_path, name):
    (tmp_path / name).touch()
    os.truncate(tmp_path / name, 3 * 10**9)
    assert "the limit is 2 GB" in refused("train", "--data", tmp_path / name, "--out", tmp_path / "run")


def test_a_title_that_is_also_a_columns_name_is_skipped(tmp_path):
    assert listing(write_csv(tmp_path / "m.csv", [("Transcripts", ""), *ROWS])) == expected(tmp_path)


def test_a_run_inside_a_folder_of_audio_is_not_read_as_data(mishear, manifest):
    before = listing(manifest.parent)
    mishear(
        "evaluate", "--recognizer", "ds2-an4", "--data", manifest.parent, "--eps", 0, "--out", manifest.parent / "a"
    )
    assert listing(manifest.parent) == before
