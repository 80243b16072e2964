"""`naming.json`: the title and the labels that the user chose. A config would pass them on to other models."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from mishear.core.errors import InputError
from mishear.core.files import read_text, write_file
from mishear.run_files.containment import holds_file
from mishear.run_files.names import NAMING_FILE


@dataclass(frozen=True)
class Naming:
    """What reports call a run and its models. They choose for themselves whatever is unset."""

    title: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)  # by the model's full name

    @classmethod
    def of(cls, title: str | None, labels: Sequence[str], models: Sequence[str]) -> "Naming":
        """Give the labels, if there are any, to the models in order."""
        check_labels(labels, models)
        return cls(title, dict(zip(models, labels, strict=False)))

    def over(self, earlier: "Naming") -> "Naming":
        """Return these choices, with the `earlier` ones where these are unset."""
        return Naming(self.title or earlier.title, {**earlier.labels, **self.labels})


def check_labels(labels: Sequence[str], models: Sequence[str]) -> None:
    """Raise InputError unless there are no labels, or one of its own for each model."""
    if labels and len(labels) != len(models):
        raise InputError(f"--label takes one label for each model, not {len(labels)} for {', '.join(models)}")
    if len(set(labels)) < len(labels) or not all(map(str.strip, labels)):
        raise InputError("--label needs labels that differ and are not empty")


def read_naming(folder: Path) -> Naming:
    """Return what was chosen for the run in `folder`, which may be nothing."""
    if not holds_file(folder, NAMING_FILE):
        return Naming()
    from pydantic import TypeAdapter  # takes a tenth of a second

    try:
        return TypeAdapter(Naming).validate_python(json.loads(read_text(folder / NAMING_FILE)))
    except ValueError:
        raise InputError(f"{folder / NAMING_FILE} is damaged; delete it to use the run without it") from None


def write_naming(folder: Path, naming: Naming) -> None:
    """Store what was chosen, if anything was."""
    if naming != Naming():
        write_file(folder / NAMING_FILE, json.dumps(asdict(naming), indent=1) + "\n")
