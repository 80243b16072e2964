"""`mishear demo`: `train`, `evaluate` and a chain attack, on the bundled synthetic speech."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from mishear.cli import commands
from mishear.cli.parsing import parse
from mishear.jobs.launching.trainer import TrainerConfig
from mishear.jobs.settings import RunSettings
from mishear.jobs.training import run_training
from mishear.jobs.training_settings import RecognizerSettings
from mishear.run_files.folder import check_unused, first_free

_STARTING_MODEL = "ds2-sample"
_BUDGETS = ("0", "0.1", "0.3")
_SEPARATOR, _MIXTURES, _CHAIN_STEPS = "convtasnet-small", 2, 60

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class DemoSettings(RunSettings):
    """The options of the demo.

    Args:
        out: A new folder. If unset, runs/demo, runs/demo-2 and so on.
        epochs: Epochs of adversarial training, in place of the recipe's.
        limit: Use at most this many utterances of each split.
    """

    command = "demo"

    epochs: int | None = None
    limit: int | None = None


def demo(argv: Sequence[str]) -> None:
    """Run each command, after printing it for the user to copy."""
    options = parse(DemoSettings, argv)
    check_unused(folder := options.folder or first_free("demo"))
    own = {
        f"trainer.{key}": value
        for key, value in asdict(options.trainer).items()
        if value != getattr(TrainerConfig, key)
    }
    own |= {"seed": options.seed or None, "limit": options.limit}
    shared = [
        "--data",
        "sample",
        *(word for key in own if own[key] is not None for word in (f"--{key}", str(own[key]))),
    ]

    training = ["--config", "demo", "--recognizer", _STARTING_MODEL, *shared, "--out", str(folder / "train")]
    training += [] if options.epochs is None else ["--epochs", str(options.epochs)]
    log.info("Hardening a small model on synthetic speech:\n  mishear train %s", shlex.join(training))
    hardened = run_training(parse(RecognizerSettings, training)).name

    evaluation = ["--recognizer", _STARTING_MODEL, hardened, *shared, "--eps", *_BUDGETS, "--save_audio"]
    evaluation += ["--attack", "pgd", "--out", str(folder / "evaluate")]
    log.info(
        "\nAttacking both models on sentences that neither trained on:\n  mishear evaluate %s", shlex.join(evaluation)
    )
    commands.evaluate(evaluation)

    chain = ["--separator", _SEPARATOR, "--recognizer", _STARTING_MODEL, *shared, "--attack", "minimal"]
    chain += ["--steps", str(_CHAIN_STEPS), "--limit", str(min(_MIXTURES, options.limit or _MIXTURES))]
    chain += ["--checks", "0", "--save_audio", "--out", str(folder / "chain")]
    log.info("\nMaking both separated speakers say one speaker's words:\n  mishear evaluate %s", shlex.join(chain))
    print()
    commands.evaluate(chain)
