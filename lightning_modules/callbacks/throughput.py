"""How fast training goes through its audio."""

import time
from typing import Any

from pytorch_lightning import Callback, Trainer

from mishear.core.batch import Batch
from mishear.core.signals import SAMPLE_RATE


class AudioThroughput(Callback):
    """Measures `audio_per_second` over all devices, for each step and each epoch.

    Lightning's ThroughputMonitor can run beside it. That one sees the first process only, and tells only the loggers.
    """

    def on_train_epoch_start(self, *_: Any, **__: Any) -> None:
        self._last_step_end = time.monotonic()

    on_train_start = on_validation_end = on_train_epoch_start

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Batch, batch_idx: int) -> None:
        self._batch = batch  # read later, once the module has checked it

    def on_after_backward(self, trainer: Trainer, pl_module: Any) -> None:
        started, self._last_step_end = self._last_step_end, time.monotonic()
        seconds = (self._last_step_end - started) / trainer.world_size
        pl_module.step_tally.add("audio_per_second", float(self._batch.lengths.sum()) / SAMPLE_RATE, seconds)
