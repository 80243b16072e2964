"""The error for a user's mistake, and the checks that raise it."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import field, fields
from typing import Any, ClassVar

MALFORMED = (KeyError, TypeError, ValueError, AttributeError)  # what stored values of the wrong form raise when used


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


@contextmanager
def as_input_error(message: Callable[[Any], str], *kinds: type[Exception]) -> Iterator[None]:
    """Turn an exception of these kinds into an InputError, whose text `message` makes from the exception."""
    try:
        yield
    except kinds as error:
        raise InputError(message(error)) from None


def check_number(
    name: str,
    value: float | None,
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    below: float | None = None,
) -> None:
    """Raise InputError unless `value` is a finite number within the given bounds. The message calls it `name`."""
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


def bounded[T](default: T, **bounds: float) -> T:
    """Declare a numeric field of a `Bounded` dataclass, with bounds as `check_number` takes them.

    The field may be None only if that is its default.
    """
    return field(default=default, metadata={"bounds": bounds})


class Bounded:
    """A base for settings dataclasses, which checks their `bounded` fields whenever one is made.

    With `class OptimizerConfig(Bounded, prefix="optimizer.")`, messages call the field `lr` "optimizer.lr". A subclass
    with further checks calls `super().__post_init__()` first.
    """

    _prefix: ClassVar[str]

    def __init_subclass__(cls, prefix: str = "") -> None:
        cls._prefix = prefix

    def __post_init__(self: Any) -> None:
        for option in fields(self):
            if "bounds" in option.metadata and (value := getattr(self, option.name)) is not option.default:
                check_number(self._prefix + option.name, value, **option.metadata["bounds"])


def choose[T](kind: str, name: str, options: Mapping[str, T]) -> T:
    """Return the option of this name, or raise an InputError that lists the options of this `kind`."""
    if name not in options:
        raise InputError(f"unknown {kind} {name!r}; choose from {', '.join(options)}")
    return options[name]


def check_format_version(source: object, found: object, newest: int) -> None:
    """Raise InputError unless the version that was found in `source` is one that this release can read."""
    if not isinstance(found, int):
        raise InputError(f"{source} has no mishear format version")
    if found > newest:
        raise InputError(f"{source} has format version {found}, and this mishear reads up to {newest}; upgrade it")
