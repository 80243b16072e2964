"""`make results`: runs what has not ended yet, and rewrites each part's block of the page."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from mishear.benchmarks.machine import speech_folder
from mishear.core.errors import InputError
from mishear.experiments import grid, hardened, leaderboard, librispeech_grid, open_questions, shipped, thesis
from mishear.experiments.page import update
from mishear.experiments.runs import completed

PARTS = {
    "robust": shipped.ROBUST,
    "grid": grid.GRID,
    "other-attacks": shipped.OTHER_ATTACKS,
    "defenses": shipped.DEFENSES,
    "wav2vec2": hardened.WAV2VEC2_BASE,
    "librispeech-grid": librispeech_grid.GRID,
    "thesis": thesis.THESIS,
    "open-questions": open_questions.OPEN_QUESTIONS,
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m mishear.experiments", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=(names := [*PARTS, *leaderboard.COMMANDS]), default=names)
    parser.add_argument("--out", type=Path, default=Path("runs/results"), help="Where the runs are kept.")
    parser.add_argument("--page", type=Path, default=Path("docs/results.md"))
    options = parser.parse_args(argv)
    try:
        data = speech_folder()
        for name in options.parts:
            if command := leaderboard.COMMANDS.get(name):
                leaderboard.enter(options.page.parent, name, completed(name, command, options.out, data))
                print(f"Entered {name} in the leaderboard.", flush=True)
                continue
            part = PARTS[name]
            if part.prepare is not None:
                part.prepare(options.out)
            outcomes = {run: completed(run, command, options.out, data) for run, command in part.commands.items()}
            update(options.page, name, part, outcomes)
            print(f"Wrote {name} in {options.page}.", flush=True)
    except InputError as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
