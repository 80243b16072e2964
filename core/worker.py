"""A further process of a job on this machine. The first one sends it the job and its settings."""

import os
import pickle
import sys
import threading

from tqdm import tqdm

from mishear.core.errors import exit_status
from mishear.core.quiet import quiet_libraries, silence_irrelevant_advice
from mishear.core.startup import lasting_imports


def _work() -> None:
    silence_irrelevant_advice()
    tqdm.set_lock(threading.RLock())  # its own holds a semaphore, which `os._exit` would leak with a warning
    with lasting_imports():
        job = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_stdin, daemon=True).start()
    with quiet_libraries():
        job()


def _end_with_stdin() -> None:
    """The pipe closes when the first process ends, even by `kill -9`."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    sys.exit(exit_status(_work))
