"""A report from rows in memory."""

import shutil
import subprocess
import sys

from mishear.reports.analysis.run import open_run
from mishear.reports.report import report_of, write_report
from mishear.run_files.facts import RunFacts, write_facts
from mishear.tests.made_runs import make_run, rows


def test_it_is_the_report_that_a_folder_gives(repository, tmp_path, no_figures):
    run = open_run(shutil.copytree(repository / "tests" / "stored" / "0.7.0" / "auto", tmp_path / "auto"))
    assert report_of(run.results, run.controls, run.facts, run.settings) == write_report(run.folder)


def test_it_sets_aside_what_a_budget_lacks_and_writes_nothing(tmp_path, monkeypatch, no_figures):
    monkeypatch.chdir(tmp_path)
    results, facts = rows(0, [0, 0, 1]) + rows(0.1, [4, 6]), RunFacts("evaluate", "id")
    report = report_of(results, facts=facts)
    assert not any(tmp_path.iterdir())
    assert repr(report) == "<Report of 4 results in 2 cells, with 6 checks>"
    write_facts(make_run(tmp_path, results), facts)
    assert report == write_report(tmp_path)


def test_it_loads_no_library_for_figures_or_pages():
    script = (
        "import sys; from mishear.reports.report import report_of; from mishear.tests.made_runs import rows;"
        "report_of(rows(0.1, [1, 2])); sys.exit(len({'matplotlib', 'jinja2', 'torch'} & sys.modules.keys()))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
