"""The table of other attacks against `auto`, and the language model of its cases."""

import re
from dataclasses import replace

import jiwer
import numpy as np
import pytest
import torch

from mishear.attacks import APGD
from mishear.benchmarks import overturn
from mishear.benchmarks.bigrams import bigram_arpa
from mishear.benchmarks.race import Setting
from mishear.core.audio import as_16_bit
from mishear.core.signals import Waveforms
from mishear.models.beam_search.arpa import read_arpa


def test_the_bigrams_are_read_as_probabilities(tmp_path):
    (path := tmp_path / "lm.arpa").write_text(bigram_arpa(["A B", "A B", "A A C"]))
    words, model = read_arpa(path)
    chances = np.exp(model.log_probs_after(words.index("A")))
    assert sum(chances) == pytest.approx(1)
    assert chances[words.index("B")] == pytest.approx((2 - 0.75) / 4 + 3 * 0.75 / 4 * 2 / 10)


def test_the_table_gives_each_attacks_errors_and_resumes(speech, test_data, tmp_path, capsys):
    setting = Setting(test_data / "data", tmp_path, torch.device("cpu"), "32-true", rounds=1)
    case, batch = replace(overturn.CASES["lm/snr"], eps=30), speech.select([2])
    runs = []
    for _ in range(2):
        overturn.compare(case, [batch], 1, setting)
        runs.append(capsys.readouterr())
    assert runs[1].out == runs[0].out
    assert [run.err.count("1 clip(s)") for run in runs] == [7, 0]

    rows = {row[0]: row[1:] for row in (re.split(r"\s*\|\s*", line)[1:] for line in runs[0].out.splitlines()) if row}
    pipeline = overturn.pipeline_for(case, setting)
    attacked = APGD(threat="snr", eps=30, steps=5, seed=0)(pipeline, batch.audio, batch.texts)
    ((heard,),) = pipeline.transcribe(Waveforms(as_16_bit(attacked), batch.lengths))
    wer, gap = map(float, rows["`apgd`, 5"][2:4])
    assert wer == pytest.approx(100 * jiwer.wer(batch.texts[0][0], heard), abs=0.05) and wer > 0
    assert gap == pytest.approx(wer - float(rows["`auto`, 1"][2]), abs=0.1)


@pytest.mark.parametrize(
    ("autos", "theirs", "verdict"),
    [
        ((50, 60), (52, 62), "no"),
        ((50, 60), (53, 60), "YES"),
        ((50, 60), (40, 63), "YES"),
        ((90, 100), (90, 200), "no"),
    ],
)
def test_an_attack_wins_by_over_two_points_and_not_by_a_wer_over_100(autos, theirs, verdict):
    counts = {"auto": [overturn.Counts(*autos, 100)], "other": [overturn.Counts(*theirs, 100)]}
    assert overturn.rows_of(counts, dict.fromkeys(counts, 1.0))[-1][-1] == verdict
