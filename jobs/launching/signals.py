"""How a job ends when it is told to."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from mishear.core.errors import InputError, Stopped

# SLURM's warning of a time limit is USR1, which Windows lacks.
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)]

log = logging.getLogger(__name__)


def _stop_at_once(number: int) -> None:
    raise Stopped(number)


@contextmanager
def stoppable(what_remains: str | None = None, handler: Callable[[int], None] = _stop_at_once) -> Iterator[None]:
    """Say what remains of a job that a signal ends. Ctrl-C is a KeyboardInterrupt, and other signals exit."""
    can_handle = threading.current_thread() is threading.main_thread()
    numbers = [number for number in _SIGNALS if can_handle and signal.getsignal(number) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, lambda received, _: handler(received)) for number in numbers}
    try:
        yield
    except torch.OutOfMemoryError:
        raise InputError(
            "out of device memory; start again with a lower --loader.batch_seconds, or on shorter clips; "
            "without transcripts, lower --windows.batch_size"
        ) from None
    except InputError as error:  # one from a loader's worker has its traceback in front
        raise InputError(str(error).rpartition("InputError: ")[2].strip()) from None
    except Stopped as stop:
        if what_remains:
            log.warning("Stopped; %s.", what_remains)
        raise (
            KeyboardInterrupt if stop.signal_number == signal.SIGINT else SystemExit(128 + stop.signal_number)
        ) from None
    except SystemExit as end:  # which is what Lightning makes of a KeyboardInterrupt
        raise end.__context__ if isinstance(end.__context__, KeyboardInterrupt) else end from None
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)
