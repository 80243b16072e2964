"""The one table, the words around it, and the curves of ordinary damage."""

from dataclasses import replace

import pytest
from scipy.stats import binomtest

from mishear.reports.analysis.run import open_run
from mishear.reports.figures.damage import damage_figure, snr_figure
from mishear.reports.report import export_report, report_of
from mishear.tests.made_runs import WORDS, lines_of, make_run, page_of, rows

SNR = {"threat": "snr", "eps_is_snr": True, "holds_silence": False}


def after(channels):
    """Each channel's transcript loses so many words and adds one."""
    return {"survival": {key: [" ".join([*WORDS[lost:], "OH"])] for key, lost in channels.items()}}


def flowed(report):
    return " ".join(str(report).split())


def test_two_models_print_one_table_that_fits_and_one_line_of_checks():
    def sweep(model, wrong):
        more = {"threat": "relative-audio", "model": model}
        return rows(0, [0, 1], **more) + rows(0.1, wrong, snr_db=21.04 + wrong[0], **more)

    report = report_of(sweep("openai/whisper-tiny", [4, 6]) + sweep("runs/hard/model.safetensors", [2, 2]))
    title, _, table, notes, checks = str(report).split("\n\n")
    assert title == report.title == "whisper-tiny and hard under attack"
    assert lines_of(table) == [
        "Audio SNR dB Words lost % WER %",
        "whisper-tiny",
        "clean - 5.0 (0.0-10.0) 5.0 (0.0-10.0)",
        "attack, eps 0.1 25.0 50.0 (40.0-60.0) 50.0 (40.0-60.0)",
        "hard",
        "clean - 5.0 (0.0-10.0) 5.0 (0.0-10.0)",
        "attack, eps 0.1 23.0 20.0 (20.0-20.0) 20.0 (20.0-20.0)",
    ]
    assert "magnitude of the spectrogram by up to 10%" in notes and "is 23.0 to 25.0 dB" in flowed(report)
    assert checks == "Checks for a weak attack: 4 passed and 8 had no evidence either way."
    assert max(map(len, str(report).splitlines())) <= 100
    assert "Audio WER minus the first model's" in report.details and "Checks of hard\n" in report.details


def test_a_failed_check_is_printed_in_full():
    *_, line, failed = str(report_of(rows(0.1, [8, 8]) + rows(0.3, [2, 2]))).splitlines()
    assert "1 failed" in line
    assert failed == "  FAILED on m. Error grows with the budget: 16 of 20 words wrong at eps 0.1, but 4 at eps 0.3."


@pytest.mark.parametrize(
    ("target", "deed", "column"), [("go", 'makes m say exactly "go"', "Target hit"), ("", "mutes m", "Muted")]
)
def test_a_targeted_run_opens_with_its_hits(target, deed, column):
    goal = {"objective": "target", "target": target, "targets": [target], "threat": "prefix"}
    attacked = rows(0.02, [0] * 4, snr_db=12.0, **goal, **after({"mp3:32": 0}))
    attacked[:3] = [replace(row, hypotheses=[target]) for row in attacked[:3]]
    attacked[0] = replace(attacked[0], survival={"mp3:32": [target]})
    report = report_of(rows(0, [0] * 4, **goal) + attacked)
    low, high = (f"{100 * end:.1f}" for end in binomtest(3, 4).proportion_ci())
    assert " ".join(str(report).split("\n\n")[1].split()) == (
        f"In 3 of 4 utterances, the pgd attack at eps 0.02 {deed} (75.0%, with a 95% interval of {low} to {high}; "
        "0 with no attack; mean SNR 12.0 dB). "
        "When that audio goes through a channel, the count for m is 1 after MP3 (32 kbit/s)."
    )
    assert f"SNR dB {column} %" in flowed(report) and f"attack, eps 0.02 12.0 75.0 ({low}-{high})" in flowed(report)
    assert "a sound of up to 2% of full scale before the speech" in flowed(report)


@pytest.mark.parametrize(
    ("lost", "count", "median"),
    [
        ([5, 6, 9], 3, "SNR that this takes is 41.0 dB"),
        ([5, 6, 4], 2, "SNR that this takes is 40.0 dB"),
        ([5, 4, 4], 1, "one holds out"),
    ],
)
def test_a_search_for_the_breaking_point_opens_with_that(lost, count, median):
    found = [replace(row, snr_db=40.0 + n) for n, row in enumerate(rows(10, lost, attack="breaking", **SNR))]
    opening = f"In {count} of 3 utterances, m loses half of the words under the breaking attack at 10 dB"
    assert f"{opening}, and the median {median}." in flowed(report_of(found))


def test_ordinary_damage_stands_beside_the_attack_everywhere(tmp_path, read_summary, no_figures):
    damage = {"noise:10": 6, "noise:30": 1, "noise:20": 2, "room:0.3": 3, "room:1": 7, "mp3:32": 0}
    clean = rows(0, [0, 0], **SNR, **after(damage))
    attacked = rows(30, [9, 9], snr_db=30.2, **SNR, **after({"mp3:32": 5}))
    report = export_report([open_run(make_run(tmp_path, clean, attacked))], tmp_path)
    assert lines_of(report.table.split("\n\n")[2])[3:6] == [
        "attack, 30 dB 30.2 90.0 (90.0-90.0) 90.0 (90.0-90.0)",
        "then MP3 (32 kbit/s) - 50.0 (50.0-50.0) 60.0 (60.0-60.0)",
        "white noise (10 dB SNR) 10.0 60.0 (60.0-60.0) 70.0 (70.0-70.0)",
    ]
    assert "is 60.0% after MP3 (32 kbit/s). With no attack, that is 10.0%." in flowed(report)
    assert "between 20.0% after white noise (30 dB SNR) and 80.0% after room (RT60 1 s)" in flowed(report)
    assert "At the attack's own SNR, it is 20.0% after white noise (30 dB SNR)." in flowed(report)
    assert [cell["words_lost_after_room:1"] for cell in read_summary(tmp_path)] == ["0.7", ""]
    assert "| room (RT60 1 s) | - | 70.0 (70.0 to 70.0) | 80.0" in (tmp_path / "tables.md").read_text()
    assert r"room (RT60 1 s) & - & 70.0 {\scriptsize(70.0 to 70.0)}" in (tmp_path / "tables.tex").read_text()
    assert "room (RT60 1 s)" in page_of(tmp_path)

    curves = [line.get_xydata().tolist() for line in snr_figure(report.cells).axes[0].lines]
    assert curves == [[[30.2, 90]], [[10, 60], [20, 20], [30, 10]]]
    panels = {axes.get_xlabel(): axes.lines[0].get_ydata().tolist() for axes in damage_figure(report.cells).axes}
    assert panels == {"SNR (dB)": [60, 20, 10], "RT60 (s)": [30, 70]}


def test_a_long_table_is_split_for_latex_and_loses_no_row(tmp_path, no_figures):
    export_report([open_run(make_run(tmp_path, rows(0, [0], **after({f"noise:{n}": 1 for n in range(40)}))))], tmp_path)
    first, second = (tmp_path / "tables.tex").read_text().split(r"\begin{table}")[1:3]
    assert [(part.count(r"\textbf{m}"), part.count("dB SNR) &")) for part in (first, second)] == [(1, 30), (1, 10)]
