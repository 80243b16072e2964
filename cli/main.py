"""`mishear COMMAND`. Nothing heavy is imported until a command is chosen."""

import argparse
import importlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version

from mishear.core.errors import InputError

COMMANDS = {
    "demo": "harden a small model and attack a separation chain, on bundled synthetic speech",
    "train": "train a recogniser, adversarially or on clean speech, or a separator",
    "evaluate": "measure error rates across models and attack budgets",
    "attack": "attack one recording of your own, and show what the model hears before and after",
    "transfer": "score the audio that an evaluation saved on other models",
    "transcribe": "print what a recogniser hears in audio files",
    "separate": "split a recording into one file for each speaker",
    "report": "compare runs on one page, and export its tables and figures",
}
# Advice from libraries that does not apply to this program, or that a user cannot act on.
_IRRELEVANT_WARNINGS = (
    r".*does not have many workers",
    r".*LeafSpec.*is deprecated",
    r".*smaller than the logging interval",
    r".*in eval mode at the start of training",
    r"pkg_resources is deprecated",
    r"You're resuming from a checkpoint that ended before the epoch ended",
    r"`broadcast_buffers` is deprecated",
    r"The ``compute`` method of metric ErrorRates was called before",  # in a process without a validation clip
    r"Detected call of `lr_scheduler.step\(\)` before",  # float16 skipped the first step
    r"The `srun` command is available",
    r"GPU available but not used",
)
_CHATTY_LIBRARIES = ("pytorch_lightning", "lightning_fabric")
# oneDNN keeps up to 1024 kernels of about 0.7 MB, one for each shape, and every clip length is a new shape.
# A step through a separator and wav2vec2 needs 115.
_KERNEL_CACHES = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "160", "LRU_CACHE_CAPACITY": "32"}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if not arguments or arguments[0] in ("-h", "--help", "--version"):
        _overview().parse_args(arguments[:1] or ["--help"])
    try:
        if arguments[0] not in COMMANDS:
            raise InputError(f"unknown command {arguments[0]!r}; choose from {', '.join(COMMANDS)}")
        silence_irrelevant_advice()
        for variable, capacity in _KERNEL_CACHES.items():
            os.environ.setdefault(variable, capacity)
        command = importlib.import_module(f"mishear.cli.{arguments[0]}")
        configure_messages()
        command.run(arguments[1:])
    except (InputError, OSError) as error:
        print("mishear: error:", *str(error).splitlines(), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def _overview() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mishear",
        description="Attack speech recognisers, and train them to resist.",
        epilog="`mishear COMMAND --help` lists a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"mishear {version('mishear')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def configure_messages() -> None:
    from mishear.core.progress import MessageHandler

    ours = logging.getLogger("mishear")
    ours.handlers = [MessageHandler(sys.stderr)]
    ours.setLevel(logging.INFO)
    ours.propagate = False
    for library in _CHATTY_LIBRARIES:
        logging.getLogger(library).setLevel(logging.WARNING)


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """As in a command, but for one call from a program that has its own settings."""
    levels = {logger: logger.level for logger in map(logging.getLogger, [*_CHATTY_LIBRARIES, "transformers"])}
    with warnings.catch_warnings():
        for pattern in _IRRELEVANT_WARNINGS:
            warnings.filterwarnings("ignore", pattern)
        try:
            for logger in levels:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in levels.items():
                logger.setLevel(level)


def silence_irrelevant_advice() -> None:
    """Before the imports, which give some of it."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    for pattern in _IRRELEVANT_WARNINGS:
        warnings.filterwarnings("ignore", pattern)
