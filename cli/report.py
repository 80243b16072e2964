"""`mishear report`."""

import logging
from collections.abc import Sequence
from pathlib import Path

from mishear.cli import run_folder
from mishear.cli.parsing import command_parser, parse
from mishear.reports.analysis.rescoring import under_one_rule
from mishear.reports.analysis.run import open_runs
from mishear.reports.report import export_report
from mishear.run_files.names import PAGE_FILE
from mishear.scoring.rule_choice import NORMALIZERS

log = logging.getLogger(__name__)


def run(argv: Sequence[str]) -> None:
    parser = command_parser("report")
    parser.add_argument("runs", metavar="DIR", type=str, nargs="+", help="The folders of evaluations or training runs.")
    parser.add_argument(
        "--out", type=str | None, help="A new folder. If unset, the one run's own, or for several runs/report."
    )
    parser.add_argument(
        "--normalizer", choices=NORMALIZERS, help="Score again by this text rule. If unset, the runs' own."
    )
    options = parse(parser, argv, lists=("runs",))
    sources = [Path(name).expanduser() for name in options.runs]
    if options.out is not None:
        run_folder.check_unused(folder := run_folder.path_of(options))
    elif len(sources) == 1:
        folder = sources[0]
    else:
        folder = run_folder.first_free("report")
    print(export_report(under_one_rule(open_runs(sources), options.normalizer), folder), flush=True)
    log.info("The page is %s, with the tables and figures beside it.", folder / PAGE_FILE)
