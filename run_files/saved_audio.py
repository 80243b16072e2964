"""A run's `audio/`."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter
from pathlib import Path

from torch import Tensor

from mishear.core.audio import decode_wav, encode_wav
from mishear.core.files import safe_name, write_file
from mishear.run_files.rows import Result

_WORST_KEPT = 3


class SavedAudio:
    """It takes the clips of `saved_ids`, and for the report those among the worst so far at their budget.

    Nothing is deleted, since a row names its file. Of N utterances in random order, about 3 ln N are kept.
    Without a folder, it holds the clips of `saved_ids` in memory.
    """

    def __init__(self, folder: Path | None, saved_ids: Collection[str], earlier: Iterable[Result] = ()) -> None:
        self.folder = folder
        self.saved_ids = set(saved_ids)
        self._worst: dict[tuple[str, float], list[tuple[bool, int]]] = defaultdict(list)
        self._in_memory: dict[str, bytes] = {}
        self.wanted(list(earlier))

    def wanted(self, results: Sequence[Result]) -> set[str]:
        """The ids whose audio is to be kept."""
        ids = {result.id for result in results} & self.saved_ids
        for result in sorted(
            (row for row in results if row.failure is None and self.folder), key=attrgetter("harm"), reverse=True
        ):
            worst = self._worst[result.model, result.eps]
            if len(worst) < _WORST_KEPT or result.harm > worst[-1]:
                worst[:] = sorted([*worst, result.harm], reverse=True)[:_WORST_KEPT]
                ids.add(result.id)
        return ids

    def save(self, name: str, clip: Tensor, place: str, suffix: str = "") -> str:
        relative, data = f"audio/{place}/{safe_name(name)}{suffix}.wav", encode_wav(clip)
        if self.folder is None:
            self._in_memory[relative] = data
        elif not (path := self.folder / relative).exists() or path.read_bytes() != data:
            write_file(path, data)
        return relative

    def read(self, relative: str) -> Tensor:
        """Return the samples of a path that a row names."""
        return decode_wav((self.folder / relative).read_bytes() if self.folder else self._in_memory[relative])

    def save_streams(self, name: str, streams: Tensor, place: str) -> list[str]:
        return [self.save(name, stream, place, f"_s{number}") for number, stream in enumerate(streams, start=1)]
