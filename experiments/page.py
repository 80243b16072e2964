"""The generated blocks of the page. Each lies between `<!-- NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mishear.core.errors import InputError
from mishear.core.files import read_text, write_file
from mishear.experiments.runs import Outcome

Outcomes = Mapping[str, Outcome]
FIGURES_FOLDER = "figures"


@dataclass(frozen=True)
class Part:
    commands: Mapping[str, str]  # by the name of each one's folder, in the order that they run
    tables: Callable[[Outcomes], str]
    figure: Callable[[Outcomes], bytes] | None = None
    prepare: Callable[[Path], None] | None = None  # writes what the commands need beside the data


def update(page: Path, name: str, part: Part, outcomes: Outcomes) -> None:
    pieces = [part.tables(outcomes), _provenance(part, outcomes)]
    if part.figure is not None:
        write_file(page.with_name(FIGURES_FOLDER) / f"{name}.png", part.figure(outcomes))
        pieces.insert(0, f"![The WERs of the table below]({FIGURES_FOLDER}/{name}.png)")
    write_block(page, name, pieces)


def write_block(page: Path, name: str, pieces: Sequence[str]) -> None:
    block = "\n\n".join([f"<!-- {name} -->", *pieces, "<!-- end -->"])
    text, found = re.subn(rf"<!-- {re.escape(name)} -->.*?<!-- end -->", lambda _: block, read_text(page), flags=re.S)
    if found != 1:
        raise InputError(f"{page} needs one block named {name}, and has {found}")
    write_file(page, text)


def _provenance(part: Part, outcomes: Outcomes) -> str:
    machines = "; ".join(dict.fromkeys(outcomes[name].machine for name in part.commands))
    commands = "\n".join(f"    mishear {command} --out {name}" for name, command in part.commands.items())
    return f"<details><summary>Commands, run on {machines}</summary>\n\n{commands}\n\n</details>"
