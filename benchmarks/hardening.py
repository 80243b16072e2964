"""The time to harden `ds2-an4` as much as the paper's recipe does with 10 PGD steps."""

from collections.abc import Mapping
from typing import Any

from mishear.benchmarks import epoch
from mishear.benchmarks.papers_way import papers_pgd
from mishear.benchmarks.race import Contender, Setting, print_table
from mishear.jobs import evaluate, train
from mishear.run_files.history import read_history
from mishear.run_files.names import METRICS_FILE

_PAPER_STEPS = 10
_RECIPES: dict[str, dict[str, Any]] = {
    "fast": {"config": "fast"},
    "paper": {"steps": _PAPER_STEPS, "adversary": {"clean_share": 0}},
}


def fast_recipe(setting: Setting) -> None:
    """mishear trains both recipes. The papers' way would take hours, so its time is scaled up from an excerpt."""
    fast, paper = (_harden(name, recipe, setting) for name, recipe in _RECIPES.items())
    excerpt, whole = (epoch.an4_excerpt(setting, utterances) for utterances in (144, None))
    _, rival = epoch.compare(excerpt, _PAPER_STEPS, 0.0, {"The papers' way": papers_pgd}, epoch.PART_SIZES, setting)
    factor = sum(whole.speech("train").seconds) / sum(excerpt.speech("train").seconds)
    seconds = [taken * factor * epoch.RECIPE["trainer"]["max_epochs"] for taken in rival.seconds]
    estimate = Contender("paper, the papers' way: scaled up, without validation", rival.work, seconds=seconds)
    print_table(f"Hardening `ds2-an4` at eps {epoch.EPS}, then 50 steps on AN4's test set", [fast, paper, estimate])


def _harden(name: str, recipe: Mapping[str, Any], setting: Setting) -> Contender:
    """A run that `setting.out` already holds is continued, or read if it is finished."""
    folder, scores = setting.out / name, setting.out / f"{name}-test"
    shared: dict[str, Any] = {"trainer": {"accelerator": setting.device.type, "precision": setting.precision}}
    label = f"{name}, mishear" + (", timed in an earlier run" if folder.exists() else "")
    model = train("ds2-an4", setting.data / "an4", eps=epoch.EPS, out=folder, resume=True, **recipe, **shared)
    attack: dict[str, Any] = {"eps": [0, epoch.EPS], "attack": "pgd", "steps": 50, "checks": 0}
    clean, attacked = evaluate(model, setting.data / "an4", out=scores, resume=True, **attack, **shared).cells
    rates = clean.wer, attacked.feature_wer, attacked.wer
    reached = "WER {:.1%} clean, {:.1%} attacked, {:.1%} as audio".format(*rates)
    seconds = sum(row["seconds"] for row in read_history(folder / METRICS_FILE))
    return Contender(label, lambda: model, seconds=[seconds], reached=reached)
