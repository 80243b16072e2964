"""From a suite's evaluations to its scorecard."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mishear.jobs.benchmarking.suites import Suite
from mishear.jobs.launching.devices import device_name
from mishear.jobs.run import Run, naming_of
from mishear.lightning_modules.measurement import System
from mishear.models.weights import checksum
from mishear.reports.labels import short_labels
from mishear.reports.leaderboard.columns import NEVER_BROKEN
from mishear.reports.report import Report
from mishear.reports.wording import counted
from mishear.run_files.roster import Roster, fingerprint
from mishear.run_files.scorecard import Entry, Heading, Scorecard


def scorecard_of(
    run: Run[Any], suite: Suite, roster: Roster, systems: Sequence[System], reports: Mapping[str, Report]
) -> Scorecard:
    """`reports` are those of the suite's parts, and `roster` the utterances that the benchmark began with.

    A scorecard is passed on, so it holds only the ends of paths.
    """
    settings, naming = run.settings, naming_of(run.settings)
    whole = ({row.id for row in own.results} for name, own in reports.items() if "limit" not in suite.parts[name])
    ids = set.intersection(*whole)  # a file may have gone bad between two parts
    columns = [(table, column) for table, own in suite.tables.items() for column in own]
    scored, entries = [member for member in roster if member.id in ids], []
    for system, short in zip(systems, short_labels([system.name for system in systems]), strict=True):
        rows = {
            name: [r for r in own.results if r.system == system.name and r.id in ids] for name, own in reports.items()
        }
        shares = [column.shares(rows) for _, column in columns]
        warnings = [text for name, report in reports.items() for text in _warnings(name, report, system)]
        if columns[0][1].kind == "breaking point" and (unbroken := shares[0].count(NEVER_BROKEN)):
            warnings.append(f"No attack broke {counted(unbroken, 'utterance')}, though a loud enough one must.")
        entry = Entry(
            model=short if Path(system.name).expanduser().exists() else system.name,
            revision=system.pipeline.recognizer.revision,
            weights=checksum(system.pipeline.state_dict())[:8],
            defenses=list(map(str, system.pipeline.defenses)),
            device=device_name(run.trainer.strategy.root_device),
            precision=run.trainer.precision,
            seed=settings.seed,
            fitted_on=settings.fit_data and _end_of(settings.fit_data),
            warnings=warnings,
            shares=shares,
            label=naming.labels.get(system.name),
        )
        entries.append(entry)
    return Scorecard(
        suite=suite.name,
        suite_version=suite.version,
        protocol=suite.protocol,
        data=_end_of(settings.data),
        fingerprint=fingerprint(scored),
        seconds=round(sum(member.seconds for member in scored), 1),
        language=settings.language,
        text_rule=next(iter(reports.values())).results[0].normalizer,
        release=version("mishear"),
        headings=[Heading(column.title, column.kind, table) for table, column in columns],
        entries=entries,
        title=naming.title,
    )


def _warnings(part: str, report: Report, system: System) -> list[str]:
    failures = sum(row.failure is not None for row in report.results if row.system == system.name)
    label = next(cell.label for cell in report.cells if cell.recognizer == system.name)
    failed = (check for check in report.checks if check.model == label and check.holds is False)
    texts = [f"{counted(failures, 'attack')} could not run, and count for nothing"] * bool(failures)
    texts += [f'the check "{check.claim}" failed: {check.evidence}' for check in failed]
    return [f"In the part {part}, {text}." for text in texts]


def _end_of(path: str) -> str:
    return Path(path).resolve().name
