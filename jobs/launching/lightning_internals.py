"""The only private names of Lightning that mishear uses. Check these first when a new Lightning breaks a job."""

import atexit

from lightning_fabric.utilities.distributed import _destroy_dist_connection
from pytorch_lightning import Trainer


def leave_signals_alone(trainer: Trainer) -> None:
    """Lightning's handlers exit 0 without saving, and start a broadcast in the middle of whatever else is running."""
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]


def leave_process_group_alone() -> None:
    """Lightning leaves the group at exit, which after a failure waits for the other processes."""
    atexit.unregister(_destroy_dist_connection)
