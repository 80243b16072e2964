"""Keeping `transformers` off the terminal."""

from collections.abc import Iterator
from contextlib import contextmanager

import transformers


@contextmanager
def quietly() -> Iterator[None]:
    """Hide the report of missing weights, which the loader checks, and all bars but those of downloads."""
    verbosity = transformers.logging.get_verbosity()
    hook = transformers.logging.set_tqdm_hook(lambda bar, values, options: bar(*values, **options | {"disable": True}))
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        transformers.logging.set_tqdm_hook(hook)
