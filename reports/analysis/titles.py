"""The title of a report."""

from collections.abc import Sequence

from mishear.reports.analysis.run import Run
from mishear.reports.labels import short_labels
from mishear.reports.wording import counted, listed, shortened

_MOST_NAMED = 3  # models; more are counted


def default_title(runs: Sequence[Run]) -> str:
    """Say what was done to which models, and on which data if all runs have the same."""
    if not (scored := [run for run in runs if run.results]):
        names = listed([run.name for run in runs])
        return shortened(f"Training of {names}" if all(run.history for run in runs) else names, 200)
    firsts = [rows[0] for run in scored for budgets in run.conditions.values() for rows in budgets.values()]
    models = list(dict.fromkeys(run.system_label(row) for run in scored for row in run.results))
    subject = listed(models) if len(models) <= _MOST_NAMED else counted(len(models), "model")
    if not (attacked := [row for row in firsts if row.eps]):
        kind = " under ordinary damage" * any(row.survival for row in firsts)
    elif all(row.made_against for row in attacked):
        kind = " under a transferred attack"
    elif all(row.targets for row in attacked):
        kind = " under a muting attack" if all(row.target == "" for row in attacked) else " under a targeted attack"
    else:
        kind = " under attack"
    data = {_data_label(run) for run in scored}
    return shortened(subject + kind + (f", on {data.pop()}" if len(data) == 1 and None not in data else ""), 200)


def _data_label(run: Run) -> str | None:
    if run.is_synthetic:
        return "synthetic speech"
    data = run.settings.get("data", run.settings.get("file"))
    return short_labels([data])[0] if isinstance(data, str) and data != "in memory" else None
