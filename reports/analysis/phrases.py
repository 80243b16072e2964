"""How a finding names its models, attacks and data."""

from mishear.reports.analysis.budget_words import at_budget
from mishear.reports.analysis.cell import Cell, in_run
from mishear.reports.analysis.comparison import Group
from mishear.reports.wording import counted, shortened


def model_named(cell: Cell) -> str:
    """Return a model's label and, in a comparison, its run."""
    label = short_name(cell.label.removeprefix(in_run(cell.run, "")))
    return label if cell.run is None else f"{label} in {short_name(cell.run)}"


def attack_named(cell: Cell) -> str:
    """Return a phrase such as "the auto attack at eps 0.1"."""
    return f"the {short_name(cell.attack)} attack {at_budget(cell)}"


def scored_on(count: int, cell: Cell, group: Group) -> str:
    """Return a phrase such as "8 utterances" or "2 synthetic mixtures"."""
    return counted(
        count, "synthetic " * group.run_of(cell).is_synthetic + ("mixture" if cell.separator else "utterance")
    )


def short_name(name: str) -> str:
    """Cut a user's name for something to a length that a sentence can hold."""
    return shortened(name, 160, keep_end=True)
