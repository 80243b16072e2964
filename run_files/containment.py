"""A run's folder may come from someone else, so its paths and links are followed only within it."""

from pathlib import Path

from mishear.core.errors import InputError


def stays_inside(folder: Path, name: str | Path) -> bool:
    """Say whether the path `name`, with its links followed, leads to a place within `folder`."""
    try:
        return (folder / name).resolve().is_relative_to(folder.resolve())
    except (OSError, RuntimeError, ValueError):  # too long, a loop of links, or a NUL
        return False


def check_inside(folder: Path, name: str | Path) -> None:
    """Raise `InputError` if the path `name` leads out of `folder`."""
    if not stays_inside(folder, name):
        raise InputError(f"{folder / name} is a link that leaves its run's folder; put a copy in its place")


def holds_file(folder: Path, name: str | Path) -> bool:
    """Say whether `folder` has a file of this name. A link that leads out of it raises `InputError`."""
    check_inside(folder, name)
    return (folder / name).is_file()
