"""One run or several, arranged so that only like stands beside like."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mishear.reports.analysis.cell import Cell, by_model, in_budget_order
from mishear.reports.analysis.checks import Check
from mishear.reports.analysis.grouping import grouped
from mishear.reports.analysis.run import Run, with_labels
from mishear.reports.analysis.summary import summarize_runs
from mishear.reports.analysis.titles import default_title
from mishear.run_files.history import History
from mishear.run_files.naming import Naming


@dataclass(frozen=True)
class Group:
    """Evaluations that share tables and a figure.

    They have one threat, so that a budget means the same in all, and are all of chains or all of recognisers.
    """

    runs: list[Run]
    cells: list[Cell]

    @property
    def title(self) -> str:
        """The heading of the group's section."""
        return f"{'Chains' if self.cells[0].separator else 'Recognisers'} under the threat {self.cells[0].threat}"

    @property
    def remarks(self) -> list[str]:
        """The remarks of all its runs."""
        return [remark for run in self.runs for remark in run.remarks]

    def run_of(self, cell: Cell) -> Run:
        """Return the run that a cell came from."""
        return next(run for run in self.runs if run.label == cell.run)

    def clean_twin(self, cell: Cell) -> Cell | None:
        """Return the cell of the same model with no attack, if that was run."""
        return next((own for own in self.cells if own.model == cell.model and not own.eps), None)

    @property
    def headline_cells(self) -> list[Cell]:
        """The cells that the finding is about, one for each model.

        Each is at the largest budget that cannot erase the speech, and the same for all models if they share one.
        The results have no say in the choice.
        """
        models = list(by_model(self.cells).values())
        shared = set.intersection(*({cell.eps for cell in own} for own in models)) - {0}
        chosen = []
        for own in models:
            attacked = in_budget_order(cell for cell in own if (cell.eps in shared if shared else cell.eps))
            meaningful = [cell for cell in attacked if not cell.holds_silence]
            chosen.append(meaningful[-1] if meaningful else (attacked or own)[0])
        return chosen


@dataclass(frozen=True)
class Comparison:
    """The runs of one report. Those that have result rows are also in `groups`."""

    runs: list[Run]
    groups: list[Group]
    title: str = ""

    @classmethod
    def of(cls, runs: Sequence[Run], naming: Naming | None = None) -> "Comparison":
        """Group the evaluations among `runs`, and pool their rows into cells. `naming` overrides the runs' own."""
        runs = with_labels(runs, naming := naming or Naming())
        evaluations, groups = [run for run in runs if run.results], []
        for members in grouped(evaluations, lambda r: (r.results[0].threat, r.results[0].separator is None)).values():
            left_out = {run.label: run.left_out for run in members}
            cells = summarize_runs({run.label: run.results for run in members})
            labels = {model: label for run in members for model, label in run.model_labels.items()}
            cells = [replace(cell, left_out=left_out[cell.run], label=labels[cell.model]) for cell in cells]
            groups.append(Group(members, cells))
        return cls(runs, groups, (runs[0].naming if len(runs) == 1 else naming).title or default_title(runs))

    @property
    def cells(self) -> list[Cell]:
        """The cells of all groups."""
        return [cell for group in self.groups for cell in group.cells]

    @property
    def checks(self) -> list[Check]:
        """The checks of all runs."""
        return [check for run in self.runs for check in run.checks]

    @property
    def histories(self) -> dict[str, History]:
        """Each training history once, under its training run's name if that is among the runs."""
        distinct = {run.name: run.history for run in self.runs if run.history}
        for run in self.runs:
            distinct |= {name: history for name, history in run.histories.items() if history not in distinct.values()}
        return distinct

    @property
    def other_remarks(self) -> list[str]:
        """The remarks of the runs that are in no group: training runs, and those that have no rows yet."""
        return [remark for run in self.runs if not run.results for remark in run.remarks]
