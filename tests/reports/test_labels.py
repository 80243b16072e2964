"""What a report calls models and runs."""

import pytest

from mishear.models.catalog import SHIPPED
from mishear.reports.labels import short_labels
from mishear.reports.report import report_of
from mishear.run_files.config import read_config
from mishear.run_files.naming import Naming
from mishear.tests.made_runs import page_of, rows


@pytest.mark.parametrize(
    "labels",
    [
        {"openai/whisper-tiny": "whisper-tiny", "nvidia/parakeet-ctc-0.6b": "parakeet-ctc-0.6b", "ds2-an4": "ds2-an4"},
        {"/my runs/hard/model.safetensors": "hard", "v2.pth": "v2", "~/tuned/": "tuned", "with / without": None},
        {"a/x/train/model.safetensors": "x/train", "a/y/train/model.safetensors": "y/train"},
        {"openai/whisper-tiny": None, "whisper-tiny": None},
        {"hard/model.safetensors": None, "hard/last.ckpt": None, "./model.safetensors": None},
    ],
)
def test_labels_are_short_and_tell_the_models_apart(labels):
    assert short_labels([*labels] * 2) == [label or name for name, label in labels.items()] * 2


def test_a_label_that_is_another_models_short_one_merges_nothing():
    naming = Naming(labels={"a/x": "y"})
    report = report_of(rows(0.1, [1], "a/x") + rows(0.1, [2], "b/y") + rows(0.1, [3], "c/z"), naming=naming)
    assert [cell.label for cell in report.cells] == ["a/x", "b/y", "z"]


def test_a_training_run_takes_a_title_and_a_label(mishear, tiny_training, tmp_path, no_figures):
    mishear(*tiny_training, "--limit", 1, "--epochs", 1, "--title", "First try", "--label", "tiny", "--out", tmp_path)
    assert "<h1>First try</h1>" in page_of(tmp_path) and '<th scope="row">tiny</th>' in page_of(tmp_path)


def test_labels_and_a_title_are_kept_may_change_at_a_resume_and_stay_out_of_rows_and_configs(
    mishear, refused, read_summary, read_rows, tmp_path, no_figures
):
    run, path = tmp_path / "run", str(SHIPPED["ds2-an4"])
    command = ["evaluate", "--recognizer", "ds2-sample", path, "--data", "sample", "--limit", 1, "--eps", 0]
    assert "one label for each model" in refused(*command, "--label", "one", "--out", run)
    assert not run.exists()
    printed = mishear(*command, "--save_audio", "--label", "small", "large", "--out", run).out
    assert printed.startswith("small and large, on synthetic speech\n") and path not in printed

    printed = mishear("evaluate", "--title", "Week 3", "--resume", "--out", run).out
    assert printed.startswith("Week 3\n") and "\nlarge\n" in printed
    assert mishear("evaluate", "--label", "a", "b", "--resume", "--out", run).out.startswith("Week 3\n")
    assert [(cell["recognizer"], cell["label"]) for cell in read_summary(run)] == [("ds2-sample", "a"), (path, "b")]
    assert [row["recognizer"] for row in read_rows(run)] == ["ds2-sample", path]
    assert not {"title", "label", "details"} & read_config(run / "config.yaml").keys()
    assert "\na (audio from b)\n" in mishear("transfer", run, "--out", tmp_path / "transfer").out

    mishear("report", run, "--label", "c", "d", "--title", "Final")
    assert "<h1>Final</h1>" in page_of(run) and "| **d** |" in (run / "tables.md").read_text()
    assert "labels that differ" in refused("report", run, "--label", "c", "c")
    (run / "naming.json").write_text('{"labels": 3}')
    assert "naming.json is damaged" in refused("report", run)
