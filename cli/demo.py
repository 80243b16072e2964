"""`mishear demo`: `train`, `evaluate` and a chain attack, on the bundled synthetic speech."""

import logging
import shlex
from collections.abc import Sequence

from mishear.cli import evaluate, run_folder, train
from mishear.cli.parsing import command_parser, parse
from mishear.cli.trainer import add_trainer_options

_STARTING_MODEL = "ds2-sample"
_BUDGETS = ("0", "0.1", "0.3")
_SEPARATOR, _MIXTURES, _CHAIN_STEPS = "convtasnet-small", 2, 60

log = logging.getLogger(__name__)


def run(argv: Sequence[str]) -> None:
    parser = command_parser("demo")
    parser.add_argument("--out", type=str | None, help="A new folder; runs/demo, runs/demo-2 and so on if unset.")
    parser.add_argument("--epochs", type=int | None, help="Epochs of adversarial training, in place of the recipe's.")
    parser.add_argument("--limit", type=int | None, help="Use at most this many utterances of each split.")
    add_trainer_options(parser, training=False)
    options = parse(parser, argv)
    folder = run_folder.first_free("demo") if options.out is None else run_folder.path_of(options)
    run_folder.check_unused(folder)
    shared = ["--data", "sample"]
    for key, value in options.items():
        if key not in ("out", "epochs") and value != parser.get_default(key):
            shared += [f"--{key}", str(value)]

    training = ["--config", "demo", "--recognizer", _STARTING_MODEL, *shared, "--out", str(folder / "train")]
    training += [] if options.epochs is None else ["--epochs", str(options.epochs)]
    log.info("Hardening a small model on synthetic speech:\n  mishear train %s", shlex.join(training))
    hardened = train.train(training)

    evaluation = ["--recognizer", _STARTING_MODEL, str(hardened), *shared, "--eps", *_BUDGETS, "--save-audio"]
    evaluation += ["--attack", "pgd", "--out", str(folder / "evaluate")]
    log.info(
        "\nAttacking both models on sentences that neither trained on:\n  mishear evaluate %s", shlex.join(evaluation)
    )
    evaluate.run(evaluation)

    chain = ["--separator", _SEPARATOR, "--recognizer", _STARTING_MODEL, *shared, "--attack", "minimal"]
    chain += ["--steps", str(_CHAIN_STEPS), "--limit", str(min(_MIXTURES, options.limit or _MIXTURES))]
    chain += ["--checks", "0", "--save-audio", "--out", str(folder / "chain")]
    log.info("\nMaking both separated speakers say one speaker's words:\n  mishear evaluate %s", shlex.join(chain))
    print()
    evaluate.run(chain)
