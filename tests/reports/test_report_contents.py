"""What the page says, what it embeds, and how large it gets."""

import base64
import io
import json
import re
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from mishear.core.errors import InputError
from mishear.reports.analysis.comparison import Comparison, Group
from mishear.reports.analysis.finding import findings
from mishear.reports.analysis.run import Run, open_run
from mishear.reports.analysis.summary import summarize
from mishear.reports.html.examples import Edit, word_edits
from mishear.reports.html.page import write_page
from mishear.reports.html.utterances import utterance_data
from mishear.reports.report import write_report, write_training_page
from mishear.run_files.facts import LeftOut, RunFacts, write_facts
from mishear.tests.made_runs import METRICS, findings_of, make_run, page_of, rows, write_noise

CLEAN, ATTACKED = rows(0, [0, 1, 0, 1]), rows(0.1, [4, 6, 5, 5])


def opened(folder):
    return Comparison.of([open_run(folder)])


def write_page_alone(folder):
    write_page(opened(folder), {}, folder)
    return page_of(folder)


def embedded_audio(page):
    files = map(base64.b64decode, re.findall(r'"data:audio/flac;base64,([^"]+)"', page))
    return [soundfile.read(io.BytesIO(file), dtype="int16")[0] for file in files]


def test_the_finding_gives_both_models_and_their_paired_difference(tmp_path):
    other = rows(0, [1] * 4, "n") + rows(0.1, [2, 4, 3, 3], "n") + rows(1, [10] * 4, "n")
    assert findings(opened(make_run(tmp_path, CLEAN, ATTACKED, rows(1, [10] * 4), other))) == [
        "On 4 utterances under the pgd attack at eps 0.1, the word error rate of m goes from 5.0% clean to 50.0% "
        "(95% interval 42.5 to 57.5). That of n goes from 10.0% clean to 30.0% (22.5 to 37.5), "
        "ending 20.0 points lower (paired interval 20.0 to 20.0)."
    ]


@pytest.mark.parametrize(
    ("results", "words"),
    [
        (ATTACKED + rows(0.1, [6, 4, 5, 4], "n"), "the difference of -2.5 points is within its paired interval"),
        (CLEAN + rows(0.1, [1, 0, 1, 1]), "the change from clean is within its paired interval"),
        (CLEAN + ATTACKED + rows(0.3, [2] * 4), "But 1 check failed"),
        ([*ATTACKED[1:], replace(ATTACKED[0], failure="too short")], "But 1 attack failed"),
        (rows(0.1, [0, 0], failure="too short"), "every attack on m failed"),
        (CLEAN + ATTACKED + rows(0, [1] * 4, "n"), "But the run is unfinished"),
        (ATTACKED[:1], "is 40.0% (one clip gives no interval)"),
        (CLEAN, "with no attack, the word error rate of m is 5.0%"),
        (rows(1, [10, 10]), "lets the attacker erase the speech"),
        (rows(0.1, [10, 3], targets=["OH " * 10], objective="target"), "In 1 of 2 utterances, the pgd"),
    ],
)
def test_the_finding_says_what_limits_it(tmp_path, results, words):
    assert words in findings(opened(make_run(tmp_path, results)))[0]


def test_what_was_left_out_is_counted_everywhere(tmp_path, read_summary, no_figures):
    left_out = [LeftOut("a", "too long"), LeftOut("b", "unreadable"), LeftOut("c", "unreadable")]
    write_facts(make_run(tmp_path, ATTACKED), RunFacts("evaluate", "id", left_out=left_out, is_finished=True))
    assert "3 utterances left out: 2 unreadable, 1 too long." in str(write_report(tmp_path))
    assert read_summary(tmp_path)[0]["left_out"] == "3"
    assert findings_of(tmp_path)[0].endswith(". But 3 utterances were left out.")


def test_clips_over_max_seconds_are_counted_but_are_no_caveat(mishear, an4, tmp_path, no_figures):
    clean = ["--recognizer", "ds2-an4", "--data", an4, "--eps", 0, "--limit", 2]
    mishear("evaluate", *clean, "--max_seconds", 2, "--out", tmp_path / "run")
    assert "longer than --max_seconds" in str(write_report(tmp_path / "run"))
    assert "left out" not in findings_of(tmp_path / "run")[0]


@pytest.mark.parametrize(("takes_gradient", "verdict"), [(True, True), (False, None)])
def test_an_attack_without_a_gradient_cannot_pass_the_gradient_check(tmp_path, takes_gradient, verdict):
    check = open_run(make_run(tmp_path, rows(0.1, [5], takes_gradient=takes_gradient))).checks[-1]
    assert (check.claim, check.holds) == ("No gradient was zero, non-finite or masked", verdict)


def test_word_differences_are_those_that_wer_counts():
    assert word_edits("Go, to the door", "go two the") == [
        Edit(kept="go"),
        Edit(lost="to", added="two"),
        Edit(kept="the"),
        Edit(lost="door"),
    ]


def test_the_worst_rows_with_audio_are_embedded_sample_for_sample(tmp_path):
    clean, results = write_noise(tmp_path, "clean.wav"), rows(0.1, [1, 9, 3, 7, 5, 10])
    results[:5] = [
        replace(row, clean_audio=clean, audio=write_noise(tmp_path, f"{row.id}.wav", seed=seed))
        for seed, row in enumerate(results[:5], start=1)
    ]
    embedded = embedded_audio(write_page_alone(make_run(tmp_path, results)))
    for samples, name in zip(embedded, ["clean", "u1", "clean", "u3", "clean", "u4"], strict=True):
        assert np.array_equal(samples, soundfile.read(tmp_path / f"{name}.wav", dtype="int16")[0])


def test_a_chain_without_a_clean_condition_still_has_its_streams_before(tmp_path):
    paths = [f"audio/m/{place}/streams/u_s{n}.wav" for n in (1, 2) for place in ("clean", "eps-0.1")]
    for seed, name in enumerate(paths := ["clean.wav", "attacked.wav", *paths]):
        write_noise(tmp_path, name, seed=seed)
    chain = {"separator": "s", "references": ["A", "B"], "hypotheses": ["A", "A"], "stream_audio": paths[3::2]}
    write_report(make_run(tmp_path, rows(0.1, [0], clean_audio=paths[0], audio=paths[1], **chain)))
    for samples, name in zip(embedded_audio(page_of(tmp_path)), paths, strict=True):
        assert np.array_equal(samples, soundfile.read(tmp_path / name, dtype="int16")[0])
    assert (tmp_path / "figures" / "waveforms.png").exists()


def test_audio_outside_the_folder_is_neither_embedded_nor_drawn(tmp_path):
    private, folder = tmp_path / write_noise(tmp_path, "private.wav"), tmp_path / "sent"
    (folder / write_noise(folder, "damaged.wav")).write_bytes(b"RIFF")
    (folder / "link.wav").symlink_to(private)
    (folder / "up").symlink_to(tmp_path)
    names = [str(private), "../private.wav", "link.wav", "up/private.wav", "damaged.wav", "missing.wav", "nul\0.wav"]
    make_run(folder, *(rows(0.1, [5], str(n), audio=name, clean_audio=name) for n, name in enumerate(names)))
    write_report(folder)
    assert embedded_audio(page_of(folder)) == []
    assert page_of(folder).count("Its audio is not in the run") == len(names)
    assert [path.name for path in (folder / "figures").iterdir()] == ["error_rates.png"]


@pytest.mark.parametrize("name", ["config.yaml", "metrics.csv", "controls.jsonl", "run.json", "history", "figures"])
def test_a_link_that_leaves_the_folder_is_refused(tmp_path, name):
    (tmp_path / "private").mkdir()
    (make_run(tmp_path / "sent", ATTACKED) / name).symlink_to(tmp_path / "private")
    with pytest.raises(InputError, match="is a link that leaves"):
        write_report(tmp_path / "sent")
    assert not any((tmp_path / "private").iterdir())


def test_an_evaluation_keeps_its_models_history_and_a_later_report_never_looks_for_it(tmp_path):
    (training := tmp_path / "train").mkdir()
    (training / "metrics.csv").write_text(METRICS)
    (model := training / "model.safetensors").touch()
    write_training_page(training)
    assert "weights (epoch 2) have a word error rate of 10.0% clean and 30.0% under attack" in findings_of(training)[0]

    folder = make_run(tmp_path / "evaluate", rows(0.1, [1, 2], str(model)))
    assert 'id="training"' not in write_page_alone(folder)
    write_report(folder)
    (training / "metrics.csv").unlink()
    assert 'id="training"' in write_page_alone(folder)


def test_3000_utterances_of_three_models_at_seven_budgets_stay_under_20_mb(tmp_path, monkeypatch):
    audio = {"clean_audio": write_noise(tmp_path, "a.wav", 45), "audio": write_noise(tmp_path, "b.wav", 45, seed=1)}
    budgets = (0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3)
    texts = {"references": ["<" * 10], "hypotheses": [">" * 40]}  # six bytes a character, and quick to score
    patterns = [rows(eps, [0], model, snr_db=31.4, **texts)[0] for model in "abc" for eps in budgets]
    patterns[6] = replace(patterns[6], **audio)  # its three worst clips are already more than the page has room for
    results = [replace(row, id=f"1089-134686-{number:04}") for row in patterns for number in range(3000)]
    run = replace(open_run(make_run(tmp_path, patterns)), results=results)
    # Rates take no more room for more rows, only time.
    monkeypatch.setattr(Run, "checks", [])
    write_page(Comparison([run], [Group([run], summarize(patterns))]), {}, tmp_path)
    page = page_of(tmp_path)
    assert 15e6 < (tmp_path / "report.html").stat().st_size < 20e6
    assert len(json.loads(re.search(r'id="data">(.*?)</script>', page)[1])["rows"]) == 63000
    assert re.search(r"<li>\d+ audio examples?</li><li>what was heard in [\d,]+ rows", page)
    assert "The first 40 s of 45 s." in page and len(embedded_audio(page)[0]) == 40 * 16000


def test_the_table_keeps_to_its_room_whatever_the_text_and_drops_the_least_wrong_first(tmp_path):
    results = [replace(row, id=f"{row.id}{'<語' * 500}") for row in rows(0.1, range(11))]
    table = utterance_data(opened(make_run(tmp_path, results)), room=5000)
    assert len(table.data.encode()) <= 5000
    assert [row[2] for row in json.loads(table.data)["rows"]] == [10, 9, 8]
    assert table.omissions[0].startswith("8 rows")


def test_enormous_settings_are_left_off_by_name(tmp_path):
    (make_run(tmp_path, ATTACKED) / "config.yaml").write_text(
        f"first: &long {'<' * 500}\n" + "".join(f"key{number}: *long\n" for number in range(600))
    )
    page = write_page_alone(tmp_path)
    assert "<li>1 settings table</li>" in page and len(page) < 100_000
