"""Short labels for models, in place of their paths."""

import re
from collections.abc import Sequence

_FILE_ENDING = re.compile(r"(?:[/\\](?:model|pytorch_model|last))?\.(?:safetensors|ckpt|pth|pt|bin)$")
_PATH_OR_ID = re.compile(r"\S+|[/~.].*")  # other names are a user's own words


def short_labels(names: Sequence[str]) -> list[str]:
    """Return a label for each model's name: the shortest end of its path or Hub id that tells it from the others.

    "openai/whisper-tiny" gives "whisper-tiny", and "runs/hard/model.safetensors" gives "hard". Different names always
    get different labels, and no file is read.
    """
    paths = {name: _parts(name) for name in names}

    def label(name: str) -> str:
        own, others = paths[name], [parts for other, parts in paths.items() if other != name]
        ends = (own[-depth:] for depth in range(1, len(own) + 1))
        return next(("/".join(end) for end in ends if all(parts[-len(end) :] != end for parts in others)), name)

    return list(map(label, names))


def _parts(name: str) -> list[str]:
    stem = _FILE_ENDING.sub("", name)
    if stem == name and not _PATH_OR_ID.fullmatch(name):
        return [name]
    return [part for part in re.split(r"[/\\]", stem) if part.strip(".")]
