# ruff: noqa: RUF001
"""A run's one text rule, from the command line to the report."""

import json
import shutil

import pytest
import yaml
from pytorch_lightning import Trainer

from mishear import Recognizer, evaluate, load
from mishear.core.transcript import Transcript
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.speech import SpeechDataModule
from mishear.lightning_modules.adversarial_training import AdversarialTraining
from mishear.models.alphabet import CtcAlphabet
from mishear.run_files.rows import read_results
from mishear.tests.made_runs import make_run, rows

CLEAN = ("evaluate", "--recognizer", "ds2-an4", "--eps", 0)


class Parrot(Recognizer):
    """Says one text, whatever it hears."""

    def __init__(self, text, writes_prose=False):
        super().__init__()
        self.text, self.writes_prose = text, writes_prose

    def loss(self, audio, texts):
        return audio.samples.sum(dim=1)

    def transcribe(self, audio):
        return [self.text] * len(audio.lengths)


@pytest.fixture
def said(an4, tmp_path, monkeypatch):
    """Writes a manifest of the given texts, for clips that say ONE THREE SEVEN and ONE FIVE TWO THREE SIX."""
    monkeypatch.chdir(tmp_path)

    def write(*texts):
        names = ["cen3-fcaw-b.wav", "cen6-fcaw-b.wav"][: len(texts)]
        for name in names:
            shutil.copyfile(an4 / "wav" / "an4test_clstk" / "fcaw" / name, name)
        lines = [f"{name}\t{text}\n" for name, text in zip(names, texts, strict=True)]
        (tmp_path / "digits.tsv").write_text("".join(["path\ttext\n", *lines]), encoding="utf-8")
        return "digits.tsv"

    return write


def drop_last_row(folder):
    path = folder / "results.jsonl"
    kept = path.read_text().splitlines(keepends=True)[0]
    path.write_text(kept)
    return kept


def test_tags_in_references_are_no_errors_and_stay_in_the_rows(test_data):
    report = evaluate("ds2-an4", test_data / "inputs" / "tags.jsonl", eps=0)
    assert (report.cells[0].wer, report.cells[0].hits, report.cells[0].normalizer) == (0, 8, "basic")
    assert ["[noise] one three seven <unk>"] in [row.references for row in report.results]


def test_a_model_of_prose_brings_the_english_rule_to_every_model(said):
    models = {"letters": Parrot("MISTER HOLT CAME"), "prose": Parrot("Mr. Holt came.", writes_prose=True)}
    report = evaluate(models, said("MISTER HOLT CAME"), eps=0)
    assert [(cell.wer, cell.normalizer) for cell in report.cells] == [(0, "english")] * 2
    assert "text rule english" in " ".join(report.table.split()) and report.results[1].hypotheses == ["Mr. Holt came."]


def test_rows_keep_what_the_decoder_knew(said):
    model = Parrot(Transcript("Guten Tag", reached_cap=True, language="de"), writes_prose=True)
    (cell,) = evaluate(model, said("good day"), eps=0).cells
    assert (cell.loops, cell.language_switches, cell.normalizer) == (1, 1, "english")


def test_a_model_s_own_language_rules_out_english(said):
    model = Parrot("3", writes_prose=True)
    model.language = "de"
    report = evaluate(model, said("drei"), eps=0)
    assert report.cells[0].wer == 0 and "text rule basic (de)" in " ".join(report.table.split())


def test_an_attack_reads_digits_in_the_references_language(said, trained, monkeypatch):
    labels, encode = set(), CtcAlphabet.encode

    def noted(alphabet, text):
        labels.add("".join(alphabet.labels[label] for label in encode(alphabet, text)))
        return encode(alphabet, text)

    data = said("Er hat nicht nur 2 Hunde")
    monkeypatch.setattr(CtcAlphabet, "encode", noted)
    (cell,) = evaluate(trained.recognizer, data, attack="fgsm", eps=0.1, checks=0).cells
    assert (cell.failures, cell.language) == (0, "de") and "ER HAT NICHT NUR ZWEI HUNDE" in labels
    assert trained.recognizer.language is None


@pytest.mark.parametrize(("flags", "rule", "wer"), [((), "english", 0), (("--normalizer", "basic"), "basic", 3 / 8)])
def test_the_rule_is_stored_and_survives_resume_and_transfer(said, mishear, read_summary, tmp_path, flags, rule, wer):
    mishear(*CLEAN, "--data", said("1, 3, 7.", "one five two three six"), "--save_audio", "--out", "run", *flags)
    assert yaml.safe_load((tmp_path / "run" / "config.yaml").read_text())["normalizer"] == rule
    drop_last_row(tmp_path / "run")
    mishear("evaluate", "--resume", "--out", "run")
    mishear("transfer", "run", "--out", "again")
    for folder in tmp_path / "run", tmp_path / "again":
        (cell,) = read_summary(folder)
        assert (cell["normalizer"], float(cell["wer"]), cell["utterances"]) == (rule, wer, "2")


def test_a_run_of_format_3_resumes_under_its_rule(said, repository, mishear, refused, read_summary, tmp_path):
    said("1, 3, 7.", "one five two three six")
    folder = shutil.copytree(repository / "tests" / "stored" / "v3" / "digits", tmp_path / "run")
    kept = drop_last_row(folder)
    assert "normalizer was basic" in refused("evaluate", "--resume", "--out", "run", "--normalizer", "english")
    mishear("evaluate", "--resume", "--out", "run")
    assert (folder / "results.jsonl").read_text().startswith(kept)
    assert [(row.format_version, row.normalizer) for row in read_results(folder)] == [(3, "basic"), (6, "basic")]
    assert float(read_summary(folder)[0]["wer"]) == 3 / 8


def test_a_run_of_format_3_with_a_model_of_prose_resumes_under_the_english_rule(said, tmp_path):
    models = {"letters": load("ds2-an4"), "prose": Parrot("1 3 7.", writes_prose=True)}
    data, run = said("one three seven"), tmp_path / "run"
    evaluate(models, data, eps=0, normalizer="basic", out=run)
    for name, new, old in ("results.jsonl", '_version": 6', '_version": 3'), ("config.yaml", "normalizer: basic", ""):
        (run / name).write_text((run / name).read_text().replace(new, old))
    for _ in range(2):
        report = evaluate(models, data, eps=0, out=run, resume=True)
        assert [(cell.wer, cell.normalizer) for cell in report.cells] == [(0, "english")] * 2
        assert len(read_results(run / "set-aside" / "before-version-6")) == 2


def test_training_reads_the_language_off_its_texts(said, mishear, monkeypatch):
    labels, encode = set(), CtcAlphabet.encode

    def noted(alphabet, text):
        labels.add("".join(alphabet.labels[label] for label in encode(alphabet, text)))
        return encode(alphabet, text)

    monkeypatch.setattr(CtcAlphabet, "encode", noted)
    data = said("Er hat nicht nur 2 Hunde", "Sie hat auch 2 Katzen")
    mishear("train", "--config", "clean", "--recognizer", "ds2-an4", "--data", data, "--epochs", 1, "--out", "run")
    assert any("ZWEI" in text for text in labels) and not any("HAT NICHT NUR TWO" in text for text in labels)


def test_report_scores_again_from_the_raw_texts(repository, mishear, read_summary, tmp_path):
    old = repository / "tests" / "stored" / "v3" / "digits"
    printed = mishear("report", old, "--normalizer", "auto", "--out", tmp_path).out
    assert "text rule english" in printed and "the run itself had the basic text rule" in printed
    assert float(read_summary(tmp_path)[0]["wer"]) == 0


@pytest.mark.parametrize(("language", "rule", "wer"), [("en", "english", 0), ("de", "basic", 0.5)])
def test_runs_are_compared_under_one_rule(mishear, read_summary, tmp_path, language, rule, wer):
    texts = {"references": ["MISTER HOLT"], "hypotheses": ["Mr. Holt"]}
    first = make_run(tmp_path / "a", rows(0, [0], **texts, language=language))
    second = make_run(tmp_path / "b", rows(0, [0], **texts, normalizer="english"))
    mishear("report", first, second, "--out", tmp_path / "both")
    assert [(cell["normalizer"], float(cell["wer"])) for cell in read_summary(tmp_path / "both")] == [(rule, wer)] * 2


def test_a_row_with_an_unknown_rule_is_refused(refused, tmp_path):
    path = make_run(tmp_path, rows(0, [0])) / "results.jsonl"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"normalizer": "klingon"}))
    assert "impossible normalizer" in refused("report", tmp_path)


@pytest.mark.parametrize(
    ("reference", "heard", "wer"),
    [("bir iki große", "bır ıkı grosse", 1), ("bir iki große", "BIR IKI große", 0), ("gate 7", "GATE SEVEN", 0)],
)
def test_validation_shows_misspelling(said, reference, heard, wer):
    trainer = Trainer(logger=False, enable_progress_bar=False, accelerator="cpu")
    data = SpeechDataModule(open_corpus(said(reference)))
    (scores,) = trainer.test(AdversarialTraining(Parrot(heard), eps=0), data, verbose=False)
    assert scores["test_wer"] == wer
