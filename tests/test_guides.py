"""Each guide's own commands, made tiny by flags that are added at the end."""

import re
import shlex
from pathlib import Path

import pytest

from mishear.attacks.catalog import ATTACKS
from mishear.attacks.threats import THREATS
from mishear.models.catalog import RECOGNIZERS
from mishear.run_files.facts import read_facts

TINY = {
    "train": "--limit 2 --epochs 1 --steps 1 --adversary.validation_steps 1 --trainer.devices 1",
    "evaluate": "--limit 1 --steps 1 --checks 0",
}


@pytest.mark.parametrize(("guide", "runs"), [("measure", 3), ("harden", 3), ("chain", 2), ("cluster", 3)])
def test_a_guides_commands_run(mishear, wandb_runs, repository, tmp_path, monkeypatch, guide, runs):
    monkeypatch.chdir(tmp_path)
    text = (repository / "docs" / "guides" / f"{guide}.md").read_text().replace("\\\n", "")
    for line in re.findall(r"^    (?:mishear|sbatch examples/slurm\.sh) (.*)", text, re.MULTILINE):
        mishear(*shlex.split(f"{line} {TINY.get(line.split()[0], '')}"))
    finished = [page.parent for page in Path("runs").glob("*/report.html") if read_facts(page.parent).is_finished]
    assert len(finished) == runs
    assert sum(len(wandb_runs(folder)) for folder in finished) == text.count("--wandb")


def test_the_readme_and_the_guides_can_be_followed_in_one_folder(repository):
    pages = [repository / "README.md", *repository.glob("docs/guides/*.md")]
    folders = [folder for page in pages for folder in set(re.findall(r"--out (runs/\S+)", page.read_text()))]
    assert len(folders) == len(set(folders)) > 10


def test_the_guides_new_attack_threat_and_recognizer_work_together(repository, monkeypatch):
    monkeypatch.setitem(ATTACKS, "heavy-ball", None)  # so that they are gone afterwards
    monkeypatch.setitem(THREATS, "low-band", None)
    monkeypatch.setitem(RECOGNIZERS, "levelled", None)
    blocks = re.findall(r"```python\n(.*?)```", (repository / "docs" / "guides" / "extend.md").read_text(), re.DOTALL)
    exec("\n".join(blocks), names := {})
    clean, attacked = names["report"].cells
    assert (attacked.attack, attacked.threat, attacked.failures) == ("heavy-ball", "low-band", 0)
    assert attacked.recognizer == "levelled"
    assert attacked.wer > clean.wer + 0.3
