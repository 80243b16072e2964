"""Keeping the libraries' banners and advice off the terminal. It imports nothing heavy."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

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
    r"Support for mismatched key_padding_mask",  # WavLM on a padded batch
    r"GPU available but not used",
)
_CHATTY_LIBRARIES = ("pytorch_lightning", "lightning_fabric")


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Hold the libraries' messages back during one job, and then give a program its own settings again."""
    levels = {logger: logger.level for logger in map(logging.getLogger, [*_CHATTY_LIBRARIES, "transformers"])}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "|".join(_IRRELEVANT_WARNINGS))
        try:
            for logger in levels:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in levels.items():
                logger.setLevel(level)


def silence_irrelevant_advice() -> None:
    """Hide the advice for the whole process. Call it before the imports, which give some of it."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    warnings.filterwarnings("ignore", "|".join(_IRRELEVANT_WARNINGS))
