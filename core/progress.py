"""Progress on standard error: a bar on a terminal, and a plain line now and then in a log file."""

import logging
import time
from collections.abc import Iterable, Iterator

from tqdm import tqdm

_SECONDS_BEFORE_BAR = 2
_SECONDS_BETWEEN_LINES = 60
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f} {unit}, {remaining} left"
_BYTES_BAR = "{desc}: {percentage:3.0f}%|{bar}| {n_fmt}B/{total_fmt}B, {remaining} left"

log = logging.getLogger(__name__)


class Meter:
    """Shows the progress of one piece of work, unless that ends quickly. The unit "bytes" is shown in kB, MB and GB."""

    shown = 0  # the meters that are open
    _last_line = 0.0  # of any of them, or a long step that is made of short parts would print nothing

    def __init__(self, title: str, total: float | None, unit: str, done: float = 0) -> None:
        self.title, self.total, self.unit = title, total, unit
        self.done = self._done_at_start = done
        self._started = time.monotonic()
        if not Meter.shown:
            Meter._last_line = self._started
        Meter.shown += 1
        self._bar = tqdm(
            desc=title,
            total=total,
            initial=done,
            unit=unit,
            unit_scale=unit == "bytes",
            bar_format=(_BYTES_BAR if unit == "bytes" else _BAR) if total else None,
            leave=False,
            delay=_SECONDS_BEFORE_BAR,
            disable=None if log.isEnabledFor(logging.WARNING) else True,
        )

    def advance(self, amount: float = 1) -> None:
        """Count this many further units as done."""
        self._bar.update(amount)
        self.done += amount
        if self._bar.disable and (now := time.monotonic()) - Meter._last_line >= _SECONDS_BETWEEN_LINES:
            Meter._last_line = now
            log.info("%s: %s", self.title, self._position(now - self._started))

    def close(self) -> None:
        Meter.shown -= 1
        self._bar.close()

    def __enter__(self) -> "Meter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _position(self, seconds: float) -> str:
        show = tqdm.format_sizeof if self.unit == "bytes" else "{:.0f}".format
        if not self.total or self.done == self._done_at_start:
            return f"{show(self.done)} {self.unit}"
        left = seconds * (self.total - self.done) / (self.done - self._done_at_start)
        return f"{show(self.done)} of {show(self.total)} {self.unit}, {tqdm.format_interval(left)} left"


class MessageHandler(logging.StreamHandler):
    """Writes a message above any bar, and not through it."""

    def emit(self, record: logging.LogRecord) -> None:
        with tqdm.external_write_mode(self.stream):
            super().emit(record)


def tracked[T](items: Iterable[T], title: str, total: int, unit: str, only_in_a_job: bool = False) -> Iterator[T]:
    """Yield the items under a meter. With `only_in_a_job`, there is none unless another is open around it."""
    if only_in_a_job and not Meter.shown:
        yield from items
        return
    with Meter(title, total, unit) as meter:
        for item in items:
            yield item
            meter.advance()
