"""The error for a user's mistake, and the checks that raise it."""

import math
import sys
from collections.abc import Callable, Mapping
from typing import TypeVar

T = TypeVar("T")


class InputError(Exception):
    """Something that the user can put right. Commands print it as one line and exit with status 2."""


class Stopped(BaseException):
    """A signal asked the job to end."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def exit_status(work: Callable[[], object]) -> int:
    """Do a process's work, and return its exit status. A user's mistake is printed as one line."""
    try:
        work()
    except (InputError, OSError) as error:
        print("mishear: error:", *str(error).splitlines(), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def check_number(
    name: str,
    value: float | None,
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    below: float | None = None,
) -> None:
    if value is None:
        raise InputError(f"{name} has no value")
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value}")
    for relation, bound, holds in (
        ("at least", at_least, at_least is None or value >= at_least),
        ("above", above, above is None or value > above),
        ("at most", at_most, at_most is None or value <= at_most),
        ("below", below, below is None or value < below),
    ):
        if not holds:
            raise InputError(f"{name} must be {relation} {bound}, not {value}")


def choose(kind: str, name: str, options: Mapping[str, T]) -> T:
    if name not in options:
        raise InputError(f"unknown {kind} {name!r}; choose from {', '.join(options)}")
    return options[name]


def check_format_version(source: object, found: object, newest: int) -> None:
    if not isinstance(found, int):
        raise InputError(f"{source} has no mishear format version")
    if found > newest:
        raise InputError(f"{source} has format version {found}, and this mishear reads up to {newest}; upgrade it")
