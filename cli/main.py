"""`mishear COMMAND`. Nothing heavy is imported until a command is chosen."""

import argparse
import importlib
import logging
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from mishear.core.errors import choose, exit_status
from mishear.core.progress import MessageHandler
from mishear.core.quiet import quiet_libraries, silence_irrelevant_advice
from mishear.core.startup import lasting_imports

COMMANDS = {
    "demo": "harden a small model and attack a separation chain, on bundled synthetic speech",
    "train": "train a recogniser, adversarially or on clean speech, or a separator",
    "evaluate": "measure error rates across models and attack budgets",
    "benchmark": "rank models by a fixed protocol, whose figures can be quoted and compared",
    "attack": "attack one recording of your own, and show what the model hears before and after",
    "transfer": "score the audio that an evaluation saved on other models",
    "transcribe": "print what a recogniser hears in audio files",
    "separate": "split a recording into one file for each speaker",
    "report": "compare runs on one page or rank benchmarks, and export its tables and figures",
    "gpu-check": "run every training, attack and command on this machine's GPU, and compare it with the CPU",
}
_OWN_MODULES = ("demo", "gpu_check")
# oneDNN keeps up to 1024 kernels of about 0.7 MB, one for each shape, and every clip length is a new shape.
# A step through a separator and wav2vec2 needs 115.
_KERNEL_CACHES = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "160", "LRU_CACHE_CAPACITY": "32"}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if not arguments or arguments[0] in ("-h", "--help", "--version"):
        _overview().parse_args(arguments[:1] or ["--help"])
    return exit_status(lambda: _run(arguments[0], arguments[1:]))


def configure_messages() -> None:
    """Send mishear's own messages to standard error, above any progress bar."""
    ours = logging.getLogger("mishear")
    ours.handlers, ours.propagate = [MessageHandler(sys.stderr)], False
    ours.setLevel(logging.INFO)


def _run(command: str, argv: Sequence[str]) -> None:
    choose("command", command, COMMANDS)
    silence_irrelevant_advice()
    for variable, capacity in _KERNEL_CACHES.items():
        os.environ.setdefault(variable, capacity)
    name = command.replace("-", "_")
    with lasting_imports():
        commands = importlib.import_module(f"mishear.cli.{name if name in _OWN_MODULES else 'commands'}")
    configure_messages()
    with quiet_libraries():
        getattr(commands, name)(argv)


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
