"""Progress on standard error, which leaves standard output to the results."""

import logging
import time
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from tqdm import tqdm

from mishear.scoring.records import Result

_SECONDS_BETWEEN_LINES = 60

log = logging.getLogger(__name__)


class Progress(Callback):
    """A bar on a terminal; in a log file, a line now and then."""

    def __init__(self) -> None:
        self._bar = tqdm(disable=True)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._open(f"epoch {trainer.current_epoch + 1}/{trainer.max_epochs}", trainer.num_training_batches)

    def on_test_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._open("evaluating", sum(trainer.num_test_batches))

    def _open(self, title: str, batches: float) -> None:
        self._bar = tqdm(desc=title, total=batches, unit="batch", leave=False, disable=None)
        self._title, self._done, self._last_line = title, 0, time.monotonic()

    def _advance(self, *_: Any, **__: Any) -> None:
        self._bar.update()
        self._done += 1
        if self._bar.disable and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            log.info("%s: batch %d of %d", self._title, self._done, self._bar.total)
            self._last_line = time.monotonic()

    def _close(self, *_: Any, **__: Any) -> None:
        self._bar.close()

    def on_test_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any) -> None:
        # A mixture takes minutes, so each one gets its own lines.
        for result in outputs["results"] if outputs else ():
            if result.separator is not None and (result.losses or result.failure):
                with self._bar.external_write_mode():
                    log.info("%s", _outcome(result))
                self._last_line = time.monotonic()
        self._advance()

    on_train_batch_end = _advance
    on_train_epoch_end = on_test_epoch_end = on_exception = _close


def _outcome(result: Result) -> str:
    distortion = "no change" if result.snr_db is None else f"DI {result.snr_db:.1f} dB"
    verdict = result.failure or ("done" if not result.targets else "target hit" if result.says_target else "missed")
    heard = "".join(f"\n  heard: {text}" for text in result.hypotheses)
    return f"{result.id}: {verdict}, {len(result.losses or ())} steps, {distortion}{heard}"
