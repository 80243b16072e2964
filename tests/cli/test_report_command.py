"""`mishear report`."""

import json
import re
import shutil

import pytest

from mishear.reports.analysis.summary import summarize_runs
from mishear.run_files.facts import RunFacts, write_facts
from mishear.tests.made_runs import MARKUP, findings_of, lines_of, make_run, page_of, rows

pytestmark = pytest.mark.figures


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_one_name_in_two_runs_is_two_models_and_the_report_takes_a_new_place(
    tmp_path, monkeypatch, mishear, read_summary
):
    monkeypatch.chdir(tmp_path)
    first = make_run(tmp_path / "old" / "run", rows(0.1, [1, 2, 3]))
    second = make_run(tmp_path / "new" / "run", rows(0.1, [2, 3, 4], attack="fgsm"))
    (tmp_path / "runs" / "report").mkdir(parents=True)
    before = contents(tmp_path)
    printed, folder = mishear("report", first, second).out, tmp_path / "runs" / "report-2"
    assert "old/run: pgd" in printed and "new/run: fgsm" in printed
    summary = [
        (r["run"], r["wer"], r["compared_with"], r["wer_difference"], r["left_out"]) for r in read_summary(folder)
    ]
    assert summary == [("old/run", "0.2", "", "", ""), ("new/run", "0.3", "old/run: m", "0.1", "")]
    assert "under the fgsm attack at eps 0.1, that of m in new/run is 30.0%" in findings_of(folder)[0]
    assert "| new/run: m | 30.0 (20.0 to 40.0) |" in (folder / "tables.md").read_text()
    assert re.search(r"new/run: m & \S+30.0\S+ 20.0 to 40.0", (folder / "tables.tex").read_text())
    assert (folder / "figures" / "error_rates.pdf").read_bytes().startswith(b"%PDF")
    assert {path: data for path, data in contents(tmp_path).items() if folder not in path.parents} == before


@pytest.mark.parametrize(
    "other", [rows(0.1, [1, 2]), rows(0.1, [1, 2, 3], references=["OTHER WORDS"]), rows(0.1, [1, 2, 3], threat="snr")]
)
def test_runs_are_paired_only_on_the_same_utterances_and_budget(other):
    assert [cell.wer_difference for cell in summarize_runs({"a": rows(0.1, [1, 2, 3]), "b": other})] == [None, None]


def test_stored_runs_of_every_version_and_kind_open_together(repository, tmp_path, mishear):
    stored = shutil.copytree(repository / "tests" / "stored", tmp_path / "stored")
    current = make_run(tmp_path / "current", rows(0.3, [1, 2], threat="relative-spectrogram"))
    runs = [stored / "v1" / "evaluate", stored / "v2" / "evaluate", stored / "v1" / "train", current]
    printed = mishear("report", *runs, "--out", tmp_path / "all").out
    assert "current has no paired difference from v1/evaluate: ds2-sample" in " ".join(printed.split())
    recognisers, chain, training = findings_of(tmp_path / "all")
    assert recognisers.startswith("In 0 of 1 synthetic utterance") and "m in current is 15.0%" in recognisers
    assert "convtasnet-small + ds2-sample" in chain
    assert training.startswith("After 1 epoch,") and training.endswith("the run is unfinished.")
    assert {path.stem for path in tmp_path.glob("all/figures/*.pdf")} >= {"error_rates", "error_rates-2", "history"}


def test_an_unfinished_run_reports_what_it_has_in_its_own_folder(tmp_path, mishear):
    make_run(tmp_path, rows(0, [0] * 4), rows(0.1, [5] * 4), rows(0.1, [3] * 2, "n"))
    write_facts(tmp_path, RunFacts("evaluate", "id"))
    before = contents(tmp_path)
    printed = mishear("report", tmp_path).out
    assert "\nn\nattack, eps 0.1 30.0 (30.0-30.0) 30.0 (30.0-30.0)\n\n" in "\n".join(lines_of(printed))
    assert "They leave out 2 utterances that some model or budget still lacks" in printed
    for text in (
        printed,
        page_of(tmp_path),
        (tmp_path / "tables.md").read_text(),
        (tmp_path / "tables.tex").read_text(),
    ):
        assert "The run is unfinished" in text
    assert before.items() <= contents(tmp_path).items()


def test_a_run_that_has_no_rows_yet_says_so(tmp_path, mishear):
    write_facts(tmp_path, RunFacts("evaluate", "id"))
    assert "unfinished" in mishear("report", tmp_path).out
    assert "has no results yet" in findings_of(tmp_path)[0]


def test_names_stay_text_in_csv_markdown_and_latex(tmp_path, mishear, read_summary):
    mishear("report", make_run(tmp_path, rows(0.1, [1, 1], MARKUP + "\n--")))
    assert read_summary(tmp_path)[0]["recognizer"].startswith(f"'{MARKUP}")
    assert (
        r"""| =1+1 \</script\>\<img src=x onerror="window.ran=1"\> {{ 7\*7 }} \| \*a\* \_b\_ \\input{x} \$x\$ \& 'é'"""
    ) in (tmp_path / "tables.md").read_text(encoding="utf-8")
    latex = (tmp_path / "tables.tex").read_text(encoding="utf-8")
    assert r"\textbar{} {*}a{*} \_b\_ \textbackslash{}input\{x\} \$x\$ \& 'é' (U+8A9E) -{}- &" in latex


def test_bad_input_is_one_line_and_writes_nothing(tmp_path, refused):
    run, out = make_run(tmp_path / "run", rows(0.1, [1, 2])), ["--out", tmp_path / "out"]
    assert "is not a folder" in refused("report", tmp_path / "missing", *out)
    assert "is not a run" in refused("report", run, tmp_path, *out)
    assert "given twice" in refused("report", run, run / ".." / "run", *out)
    assert "never overwrites" in refused("report", run, "--out", run)
    row = json.loads((run / "results.jsonl").read_text().splitlines()[0])
    for number, (name, text, words) in enumerate(
        [
            ("results.jsonl", json.dumps(row | {"eps": "large"}), "impossible eps"),
            ("results.jsonl", json.dumps(row | {"hypotheses": ["A", "B"]}), "impossible hypotheses"),
            ("results.jsonl", json.dumps(row | {"format_version": 99}), "upgrade"),
            ("results.jsonl", f"{json.dumps(row)}\n{json.dumps(row | {'threat': 'snr'})}", "mixes the rows"),
            ("config.yaml", "a: [", "is damaged"),
            ("metrics.csv", "epoch,train_loss\none,2", "line 2"),
        ]
    ):
        damaged = shutil.copytree(run, tmp_path / str(number))
        (damaged / name).write_text(text + "\n")
        assert words in refused("report", damaged, *out)
    assert not (tmp_path / "out").exists()


def test_its_printed_settings_run_again(tmp_path, mishear):
    write_facts(tmp_path / "run", RunFacts("evaluate", "id"))
    settings = mishear("report", tmp_path / "run", "--out", tmp_path / "out", "--seed", 3, "--print_config").out
    (tmp_path / "report.yaml").write_text(settings)
    mishear("report", "--config", tmp_path / "report.yaml")
    assert (tmp_path / "out" / "report.html").exists()
