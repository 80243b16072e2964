"""Benchmarks read from their folders, and a leaderboard written as a page, tables and a figure."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from mishear.core.errors import InputError
from mishear.core.files import write_file
from mishear.reports.leaderboard.board import Leaderboard
from mishear.reports.tables.exports import write_plain_tables
from mishear.run_files.containment import check_inside, holds_file
from mishear.run_files.facts import read_facts
from mishear.run_files.names import FACTS_FILE, FIGURES_FOLDER, PAGE_FILE, SCORECARD_FILE
from mishear.run_files.scorecard import Scorecard, read_scorecard


def is_benchmark(path: Path) -> bool:
    """Say whether `path` is a benchmark's folder, finished or not, or a file that may be its scorecard."""
    if not path.is_dir():
        return path.is_file() and path.suffix == ".json"
    facts = read_facts(path) if holds_file(path, FACTS_FILE) else None
    return holds_file(path, SCORECARD_FILE) or (facts is not None and facts.command == "benchmark")


def open_scorecards(paths: Sequence[Path]) -> list[Scorecard]:
    """Read the results of benchmarks, each from its folder or its file."""
    files = [path / SCORECARD_FILE if path.is_dir() else path for path in paths]
    for path, file in zip(paths, files, strict=True):
        if not is_benchmark(path):
            raise InputError(f"{path} is not a benchmark, so it cannot be ranked with one")
        if not file.is_file():
            raise InputError(f"{path} is not finished; mishear benchmark --resume --out {path} continues it")
        if sum(file.resolve() == other.resolve() for other in files) > 1:
            raise InputError(f"{path} is given twice")
    return list(map(read_scorecard, files))


def write_leaderboard(board: Leaderboard, folder: Path) -> None:
    """Write the page, the Markdown and LaTeX tables and the figure into `folder`."""
    # Imported here, so that a leaderboard in memory needs neither matplotlib nor Jinja.
    from mishear.reports.figures.drawing import styled, write_figure
    from mishear.reports.html.examples import data_url
    from mishear.reports.html.page import templates
    from mishear.reports.leaderboard.figure import breaking_figure

    check_inside(folder, FIGURES_FOLDER)
    with styled():
        figure = breaking_figure(board)
        picture = figure and data_url("image/png", write_figure(figure, "breaking", folder, with_pdf=True))
    write_plain_tables(board.title, [*board.tables, board.models], board.notes, folder)
    parts = sorted(page.parent.name for page in folder.glob(f"*/{PAGE_FILE}"))
    template = templates().get_template("leaderboard.html")
    write_file(
        folder / PAGE_FILE, template.render(board=board, picture=picture, parts=parts, version=version("mishear"))
    )
