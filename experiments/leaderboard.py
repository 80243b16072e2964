"""The leaderboard. A model takes hours, so each has a part of its own, whose result is kept beside the page."""

from pathlib import Path

from mishear.core.errors import InputError
from mishear.core.files import read_text, write_file
from mishear.experiments.page import FIGURES_FOLDER, write_block
from mishear.experiments.runs import Outcome
from mishear.reports.figures.drawing import styled, to_png
from mishear.reports.leaderboard.board import Leaderboard
from mishear.reports.leaderboard.figure import breaking_figure
from mishear.reports.tables.exports import markdown_paragraph, markdown_table
from mishear.run_files.names import SCORECARD_FILE
from mishear.run_files.scorecard import read_scorecard

NAME = "leaderboard"  # of the page, and of the folder of results beside it
_BOARDS = {
    "librispeech": (
        "--data $DATA/LibriSpeech/test-clean --max_seconds 3.8 --limit 30",
        ("openai/whisper-tiny", "openai/whisper-base", "facebook/wav2vec2-base-960h", "nvidia/parakeet-ctc-0.6b"),
    ),
    "an4": ("--data $DATA/an4 --limit 30", ("ds2-an4", "ds2-an4-robust")),
}
COMMANDS = {
    f"{board}-{model.rpartition('/')[2]}": f"benchmark --recognizer {model} {data}"
    for board, (data, models) in _BOARDS.items()
    for model in models
}


def enter(manual: Path, name: str, outcome: Outcome) -> None:
    """Keep a finished benchmark's result in the manual's folder, and rank its board again."""
    write_file(manual / NAME / f"{name}.json", read_text(outcome.folder / SCORECARD_FILE))
    board_name = name.partition("-")[0]
    board = board_of(manual, board_name)
    with styled():
        if (figure := breaking_figure(board)) is None:
            raise InputError(f"no utterance of {name} was broken, so there is nothing to rank by")
        write_file(manual / FIGURES_FOLDER / f"{NAME}-{board_name}.png", to_png(figure))
    write_block(manual / f"{NAME}.md", board_name, block_of(manual, board_name))


def board_of(manual: Path, board_name: str) -> Leaderboard:
    files = sorted((manual / NAME).glob(f"{board_name}-*.json"))
    return Leaderboard.of(list(map(read_scorecard, files)), list(map(str, files)))


def block_of(manual: Path, board_name: str) -> list[str]:
    board, (data, models) = board_of(manual, board_name), _BOARDS[board_name]
    main, *others = map(markdown_table, [*board.tables, board.models])
    pieces = [main, *map(markdown_paragraph, [board.provenance, *board.warnings])]
    if missing := [model for model in models if model not in {own.entry.model for own in board.standings}]:
        pieces.append(f"Not measured yet: {', '.join(f'`{model}`' for model in missing)}.")
    pieces.append(f"![The share of utterances that are broken at each SNR]({FIGURES_FOLDER}/{NAME}-{board_name}.png)")
    command = f"    mishear benchmark --recognizer MODEL {data} --out DIR"
    return [*pieces, "<details><summary>Word error rates, models and command</summary>", *others, command, "</details>"]
