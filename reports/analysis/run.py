"""A run's folder, read for a report."""

import reprlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from mishear.core.errors import InputError
from mishear.core.files import read_text
from mishear.reports.analysis.cell import in_run
from mishear.reports.analysis.checks import Check, run_checks
from mishear.reports.analysis.grouping import grouped
from mishear.reports.labels import short_labels
from mishear.reports.wording import counted, shortened
from mishear.run_files.config import dotted_settings
from mishear.run_files.containment import holds_file
from mishear.run_files.facts import RunFacts, read_facts
from mishear.run_files.history import History, kept_history_name, read_history
from mishear.run_files.names import CONFIG_FILE, CONTROLS_FILE, FACTS_FILE, METRICS_FILE, MODEL_FILE, RESULTS_FILE
from mishear.run_files.naming import Naming, read_naming
from mishear.run_files.row_checks import check_rows
from mishear.run_files.rows import Result, read_results, system_name


@dataclass(frozen=True)
class Run:
    """What a report knows of one run: an evaluation, an attack, a transfer or a training.

    A condition is one model at one budget.
    """

    folder: Path
    label: str | None  # what tells it from the others in a comparison
    results: list[Result]  # of the utterances that every model and budget has
    controls: list[Result]
    history: History  # empty unless it is a training run
    facts: RunFacts | None
    settings: dict[str, Any]  # with dotted keys
    set_aside: Sequence[Result] = ()  # the rows of utterances that some model or budget lacks
    attacked_under: str | None = None  # the text rule that the run had, if it was scored again by another
    naming: Naming = field(default_factory=Naming)  # in a comparison, it has a label for every model

    @classmethod
    def of_rows(
        cls, results: Sequence[Result], controls: Sequence[Result], facts: RunFacts | None, settings: Mapping[str, Any]
    ) -> "Run":
        """Make a run from rows in memory, setting aside the utterances that some model or budget lacks."""
        shared = _in_every_condition(results)
        compared, set_aside = [r for r in results if r.id in shared], [r for r in results if r.id not in shared]
        return cls(Path(), None, compared, list(controls), [], facts, dict(settings), set_aside)

    @property
    def name(self) -> str:
        """The label of the model that it trained, or the run's label, or else the name of its folder."""
        return self.naming.labels.get(MODEL_FILE) or self.label or self.folder.resolve().name

    @property
    def left_out(self) -> int | None:
        """The number of utterances that it never scored, or None if it did not record them."""
        return None if self.facts is None else len(self.facts.left_out)

    @property
    def is_synthetic(self) -> bool:
        """Whether its data is the shipped sample of synthesised speech."""
        return self.settings.get("data") in ("sample", ["sample"])

    @cached_property
    def checks(self) -> list[Check]:
        """The checks of its attacks, with the models named as in the tables."""
        checks = run_checks(self.results, self.controls)
        return [check._replace(model=self.model_labels[in_run(self.label, check.model)]) for check in checks]

    @cached_property
    def model_labels(self) -> dict[str, str]:
        """What tables and figures call each model, by its key in `conditions`."""
        firsts = {model: next(iter(budgets.values()))[0] for model, budgets in self.conditions.items()}
        return {model: in_run(self.label, self.model_label(row)) for model, row in firsts.items()}

    def model_label(self, row: Result) -> str:
        """Return a row's system by its labels and, in a transfer, the one that its audio was made against."""
        origin = " + ".join(map(self._label_of, _origin_names(row)))
        return self.system_label(row) + f" (audio from {origin})" * bool(origin)

    def system_label(self, row: Result) -> str:
        """Return a row's recogniser, behind any separator, by their labels."""
        return system_name(self._label_of(row.recognizer), row.separator and self._label_of(row.separator))

    def _label_of(self, name: str) -> str:
        return self.naming.labels.get(name, name)

    @cached_property
    def conditions(self) -> dict[str, dict[float, list[Result]]]:
        """The rows by the full name of their model, and by budget."""
        models = grouped(self.results, lambda row: in_run(self.label, row.model))
        return {model: grouped(rows, lambda row: row.eps) for model, rows in models.items()}

    @property
    def model_names(self) -> list[str]:
        """The separators and recognisers that it evaluated, as the user named them."""
        return list(dict.fromkeys(name for row in self.results for name in (row.separator, row.recognizer) if name))

    @cached_property
    def histories(self) -> dict[str, History]:
        """Its own training history, or those that it kept of the models that it evaluated, by name."""
        found = {self.name: self.history}
        for model in self.model_names:
            if holds_file(self.folder, name := kept_history_name(model)):
                found[in_run(self.label, self._label_of(model))] = read_history(self.folder / name)
        return {name: history for name, history in found.items() if history}

    @property
    def _waiting(self) -> set[str]:
        """The ids that are still to be scored in some condition. One that was left out midway never will be."""
        return {row.id for row in self.set_aside} - {item.id for item in (self.facts.left_out if self.facts else ())}

    @cached_property
    def is_unfinished(self) -> bool:
        """Whether work remains. Where there is no `run.json` to say so, the rows are compared with the settings."""
        counts = [len(rows) for budgets in self.conditions.values() for rows in budgets.values()]
        budgets = {row.eps for row in self.results}
        if self._waiting or len(counts) < len(self.conditions) * len(budgets):
            return True
        if self.facts is not None:
            return not self.facts.is_finished
        if self.history:
            epochs, steps = self.settings.get("trainer.max_epochs"), self.settings.get("trainer.max_steps")
            return isinstance(epochs, int) and self.history[-1]["epoch"] < epochs and steps == -1  # -1 is no limit
        planned, scored = self.settings.get("recognizer"), self.model_names
        return not self.results or (isinstance(planned, list) and any(name not in scored for name in planned))

    @property
    def remarks(self) -> list[str]:
        """The sentences that a reader of its figures must know, such as that it is unfinished."""
        remarks = ["The run is unfinished; these figures cover what it has done so far."] * self.is_unfinished
        if waiting := len(self._waiting):
            remarks.append(f"They leave out {counted(waiting, 'utterance')} that some model or budget still lacks.")
        if self.attacked_under is not None:
            remarks.append(f"The texts were scored again; the run itself had the {self.attacked_under} text rule.")
        if self.facts is not None and self.facts.left_out:
            reasons = Counter(str(item.reason) for item in self.facts.left_out)
            by_reason = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())
            remarks.append(f"{counted(reasons.total(), 'utterance')} left out: {by_reason}. {FACTS_FILE} names them.")
        if "file" in self.settings and not self.settings.get("text"):
            remarks.append("No true text was given, so errors count against the model's own clean transcript.")
        return [in_run(self.label, remark) for remark in remarks]

    def heard_clean(self, row: Result) -> list[str] | None:
        """Return what a row's model heard in the same utterance without an attack, if that was run."""
        clean = self.conditions[in_run(self.label, row.model)].get(0, [])
        return next((twin.hypotheses for twin in clean if twin.id == row.id), None)


def open_run(folder: Path, label: str | None = None) -> Run:
    """Read a run of any version from its folder, and nothing outside that. A damaged one raises `InputError`."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; give the --out of an earlier run")
    if not any(holds_file(folder, name) for name in (RESULTS_FILE, METRICS_FILE, FACTS_FILE)):
        raise InputError(f"{folder} is not a run: it has no {RESULTS_FILE}, {METRICS_FILE} or {FACTS_FILE}")
    results, controls = _rows(folder, RESULTS_FILE), _rows(folder, CONTROLS_FILE)
    history = read_history(folder / METRICS_FILE) if holds_file(folder, METRICS_FILE) else []
    facts = read_facts(folder) if holds_file(folder, FACTS_FILE) else None
    run = Run.of_rows(results, controls, facts, _settings(folder))
    return replace(run, folder=folder, label=label, history=history, naming=read_naming(folder))


def open_runs(folders: Sequence[Path]) -> list[Run]:
    """Read the runs of a report. Each of several is labelled by the shortest end of its path that is its alone."""
    if len(folders) == 1:
        return [open_run(folders[0])]
    paths, runs = [folder.resolve().parts for folder in folders], []
    for folder, parts in zip(folders, paths, strict=True):
        if paths.count(parts) > 1:
            raise InputError(f"{folder} is given twice")
        ends = (parts[-depth:] for depth in range(1, len(parts) + 1))
        end = next(end for end in ends if sum(other[-len(end) :] == end for other in paths) == 1)
        runs.append(open_run(folder, Path(*end).as_posix()))
    return runs


def with_labels(runs: Sequence[Run], chosen: Naming) -> list[Run]:
    """Give every model a label: the `chosen` one, or that of its run, or else a short one that is its alone."""
    names = [list(dict.fromkeys(run.model_names + [n for r in run.results for n in _origin_names(r)])) for run in runs]
    every = [name for own in names for name in own]
    short, labelled = dict(zip(every, short_labels(every), strict=True)), []
    for run, own in zip(runs, names, strict=True):
        naming = chosen.over(run.naming).over(Naming(None, short))
        uses = Counter(naming.labels[name] for name in own)
        clashing = {name: name for name in own if uses[naming.labels[name]] > 1}  # a user's label may be another's
        labelled.append(replace(run, naming=Naming(None, clashing).over(naming)))
    return labelled


def _origin_names(row: Result) -> list[str]:
    """The separator, if there was one, and the recogniser that a transfer's audio was made against."""
    return row.made_against.split(" + ", int(row.separator is not None)) if row.made_against else []


def setting_text(value: object) -> str:
    """Return a setting's value as text, which is short even if YAML's aliases made the value enormous."""
    items = value if isinstance(value, list) else [value]
    texts = (reprlib.repr(item) if isinstance(item, list | dict | tuple) else str(item)[:500] for item in items[:100])
    return "-" if value is None else shortened(", ".join(texts), 500)


def _in_every_condition(rows: Sequence[Result]) -> set[str]:
    """The ids on which the conditions can be compared; all of them if the conditions share none."""
    conditions, every = grouped(rows, lambda row: (row.model, row.eps)), {row.id for row in rows}
    return every.intersection(*({row.id for row in own} for own in conditions.values())) or every


def _rows(folder: Path, name: str) -> list[Result]:
    if not holds_file(folder, name):
        return []
    check_rows(rows := read_results(folder, name), folder / name)
    return rows


def _settings(folder: Path) -> dict[str, Any]:
    if not holds_file(folder, CONFIG_FILE):
        return {}
    try:
        return dotted_settings(read_text(folder / CONFIG_FILE))
    except (yaml.YAMLError, AttributeError, ValueError, RecursionError):
        raise InputError(f"{folder / CONFIG_FILE} is damaged; delete it to report on the run without it") from None
