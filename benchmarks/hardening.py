"""The time to harden `ds2-an4` as much as the paper's recipe does with 10 PGD steps."""

import contextlib
import csv
import sys
from collections.abc import Sequence
from pathlib import Path

from mishear.benchmarks import epoch
from mishear.benchmarks.papers_way import papers_pgd
from mishear.benchmarks.race import Contender, Setting, print_table
from mishear.cli import evaluate, train
from mishear.run_files.names import METRICS_FILE

_PAPER_STEPS = 10
_RECIPES = {
    "fast": ["--config", "fast"],
    "paper": ["--config", "adversarial", "--steps", str(_PAPER_STEPS), "--adversary.clean_share", "0"],
}


def fast_recipe(setting: Setting) -> None:
    """mishear trains both recipes. The papers' way would take hours, so its time is scaled up from an excerpt."""
    fast, paper = (_harden(name, flags, setting) for name, flags in _RECIPES.items())
    excerpt, whole = (epoch.an4_excerpt(setting, utterances) for utterances in (144, None))
    _, rival = epoch.compare(excerpt, _PAPER_STEPS, 0.0, {"The papers' way": papers_pgd}, epoch.PART_SIZES, setting)
    factor = sum(whole.speech("train").seconds) / sum(excerpt.speech("train").seconds)
    seconds = [taken * factor * epoch.RECIPE["trainer"]["max_epochs"] for taken in rival.seconds]
    estimate = Contender("paper, the papers' way: scaled up, without validation", rival.work, seconds=seconds)
    print_table(f"Hardening `ds2-an4` at eps {epoch.EPS}, then 50 steps on AN4's test set", [fast, paper, estimate])


def _harden(name: str, flags: Sequence[str], setting: Setting) -> Contender:
    """A run that `setting.out` already holds is continued, or read if it is finished."""
    folder, scores = setting.out / name, setting.out / f"{name}-test"
    shared = ["--data", str(setting.data / "an4"), *setting.trainer_flags()]
    start = ["--recognizer", "ds2-an4", "--eps", str(epoch.EPS), "--out", str(folder), "--resume"]
    label = f"{name}, mishear" + (", timed in an earlier run" if folder.exists() else "")
    model = train.train([*flags, *shared, *start])
    if not scores.exists():
        attack = ["--eps", "0", str(epoch.EPS), "--attack", "pgd", "--steps", "50", "--checks", "0"]
        with contextlib.redirect_stdout(sys.stderr):
            evaluate.run(["--recognizer", str(model), *shared, *attack, "--out", str(scores)])
    clean, attacked = _rows(scores / "summary.csv")
    rates = (float(rate) for rate in (clean["wer"], attacked["feature_wer"], attacked["wer"]))
    reached = "WER {:.1%} clean, {:.1%} attacked, {:.1%} as audio".format(*rates)
    seconds = sum(float(row["seconds"]) for row in _rows(folder / METRICS_FILE))
    return Contender(label, lambda: model, seconds=[seconds], reached=reached)


def _rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))
