"""From a suite's evaluations to its scorecard."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from pytorch_lightning import Trainer

from mishear.jobs.benchmarking.suites import Suite
from mishear.jobs.launching.devices import device_name
from mishear.lightning_modules.measurement import System
from mishear.models.weights import checksum
from mishear.reports.report import Report
from mishear.reports.wording import counted
from mishear.run_files.roster import Roster, fingerprint
from mishear.run_files.scorecard import Entry, Heading, Scorecard


def scorecard_of(
    suite: Suite,
    data: str,
    roster: Roster,
    language: str,
    systems: Sequence[System],
    reports: Mapping[str, Report],
    trainer: Trainer,
) -> Scorecard:
    """`reports` are those of the suite's parts, and `roster` the utterances that the benchmark began with."""
    rows = next(iter(reports.values())).results
    ids = {row.id for row in rows}
    scored = [member for member in roster if member.id in ids]
    return Scorecard(
        suite=suite.name,
        suite_version=suite.version,
        protocol=suite.protocol,
        data=Path(data).name or data,  # a result is passed on, and the rest of a path is its owner's business
        fingerprint=fingerprint(scored),
        seconds=round(sum(member.seconds for member in scored), 1),
        language=language,
        text_rule=rows[0].normalizer,
        release=version("mishear"),
        headings=[Heading(column.title, column.kind, table) for table, own in suite.tables.items() for column in own],
        entries=[_entry(suite, system, reports, trainer) for system in systems],
    )


def _entry(suite: Suite, system: System, reports: Mapping[str, Report], trainer: Trainer) -> Entry:
    rows = {name: [row for row in own.results if row.system == system.name] for name, own in reports.items()}
    warnings = []
    for name, own in rows.items():
        if failures := sum(row.failure is not None for row in own):
            warnings.append(f"In the part {name}, {counted(failures, 'attack')} could not run, and count for nothing.")
        label = next(cell.label for cell in reports[name].cells if cell.recognizer == system.name)
        failed = (check for check in reports[name].checks if check.model == label and check.holds is False)
        warnings += [f'In the part {name}, the check "{own.claim}" failed: {own.evidence}.' for own in failed]
    return Entry(
        model=system.name,
        revision=system.pipeline.recognizer.revision,
        weights=checksum(system.pipeline.state_dict())[:8],
        defenses=list(map(str, system.pipeline.defenses)),
        device=device_name(trainer.strategy.root_device),
        precision=trainer.precision,
        warnings=warnings,
        shares=[column.shares(rows) for own in suite.tables.values() for column in own],
    )
