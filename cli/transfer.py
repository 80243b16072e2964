"""`mishear transfer`."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from mishear.attacks.replay import Replay
from mishear.cli import run_folder, scoring_run
from mishear.cli.parsing import add_separator_options, command_parser, parse
from mishear.cli.trainer import add_trainer_options, build_trainer
from mishear.core.audio import audio_seconds
from mishear.core.errors import InputError
from mishear.datamodules.batching import Loader
from mishear.datamodules.mixtures import MixtureDataModule
from mishear.datamodules.saved_run import open_saved_run
from mishear.datamodules.speech import SpeechDataModule
from mishear.scoring.records import Result, read_results

log = logging.getLogger(__name__)


def run(argv: Sequence[str]) -> None:
    parser = command_parser("transfer")
    parser.add_argument("run", metavar="RUN", help="The folder of an evaluation that had --save-audio.")
    parser.add_argument("--recognizer", type=str, nargs="+", help="The models to score; the run's own if unset.")
    add_separator_options(parser, several=True)
    parser.add_argument("--out", type=str, required=True, help="A new folder for the scores.")
    parser.add_class_arguments(Loader, "loader")
    add_trainer_options(parser, training=False)
    options = parse(parser, argv, lists=("recognizer", "separator"))
    source, folder = Path(options.run).expanduser(), Path(options.out).expanduser()
    run_folder.check_unused(folder)
    trainer = build_trainer(options.trainer)
    replays = _replays(source, read_results(source))
    rows = [row for replay in replays for row in replay.rows.values()]
    options.recognizer = options.recognizer or list(dict.fromkeys(row.recognizer for row in rows))
    options.separator = options.separator or list(dict.fromkeys(row.separator for row in rows if row.separator))
    systems = scoring_run.load_systems(options.recognizer, options.separator, options.separator_rate)

    speakers = len(rows[0].references)
    for system in systems:
        if system.pipeline.streams != speakers:
            raise InputError(
                f"{source} has {speakers} speaker(s) a clip and {system.separator} separates others; change --separator"
            )
    corpus = open_saved_run(source, rows)
    data = MixtureDataModule(corpus, speakers=speakers) if rows[0].separator else SpeechDataModule(corpus)
    saved_ids = [scoring_run.example_id(data)]
    for row in rows:
        audio_seconds(source / str(row.audio))  # name a bad file before any work is done
    options.separator = options.separator or None
    run_folder.start_run(folder, parser, options)
    for system in systems:
        scoring_run.score(trainer, system, replays, data, options, saved_ids)
    scoring_run.report(folder)


def _replays(source: Path, results: Sequence[Result]) -> list[Replay]:
    """One for each system and budget, over the utterances that all of them finished."""
    if not results or not all(row.audio for row in results):
        raise InputError(f"{source} did not keep its audio; evaluate again with --save-audio")
    groups: dict[object, dict[str, Result]] = defaultdict(dict)
    for row in results:
        groups[row.made_against or row.system, row.eps][row.id] = row
    finished = set.intersection(*map(set, groups.values()))
    if left_out := len({row.id for row in results} - finished):
        log.warning("%s was stopped early; leaving out %d utterance(s) that it did not finish.", source, left_out)
    return [Replay(source, {name: row for name, row in group.items() if name in finished}) for group in groups.values()]
