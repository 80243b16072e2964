"""Lhotse's cuts. The library parses them and never loads their audio, since it would run commands and fetch URLs."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mishear.core.errors import InputError
from mishear.datamodules.corpus import NOT_PLAIN, Fault, no_transcript
from mishear.datamodules.extras import import_extra
from mishear.datamodules.manifests.entries import Entry, check_is_file_name, recipe_path
from mishear.datamodules.segments import Segment


def is_cut(record: object) -> bool:
    """Say whether a manifest's record is a cut."""
    return isinstance(record, dict) and str(record.get("type")).endswith("Cut")


def read_cuts(manifest: Path, records: Iterable[tuple[str, Any]]) -> list[Entry]:
    """Return an entry for each supervision, given each record with its place in the manifest."""
    lhotse = import_extra("lhotse", manifest)
    cut_ids: dict[Entry, str] = {}  # windows of a recording repeat a supervision that crosses their border
    for where, record in records:
        try:
            (cut,) = lhotse.CutSet.from_dicts([record])
            cut_ids |= dict.fromkeys(_entries(manifest, where, cut), cut.id)
        except (KeyError, TypeError, ValueError, AttributeError, AssertionError, OverflowError) as error:
            raise InputError(f"{where} is not a valid Lhotse cut ({type(error).__name__}: {error})") from None
    uses = Counter(entry.id for entry in cut_ids)
    return [own if uses[own.id] == 1 else own._replace(id=f"{cut_id}/{own.id}") for own, cut_id in cut_ids.items()]


def _entries(manifest: Path, where: str, cut: Any) -> Iterator[Entry]:
    if (recording := getattr(cut, "recording", None)) is None:
        cause = "has no recording" if hasattr(cut, "recording") and not hasattr(cut, "tracks") else "is mixed or padded"
        yield Entry(manifest, Fault(NOT_PLAIN, f"{where}: the cut {cut.id} {cause}"), id=cut.id)
        return
    for source in recording.sources:
        check_is_file_name(where, source.source, is_command=source.type == "command")
        if source.type != "file":
            raise InputError(f"{where}: audio of the type {source.type!r} is not read; save it as files")
    if changes := {type(change).__name__ for change in recording.transforms or ()} - {"Resample"}:
        detail = f"{where}: the cut {cut.id} changes its audio by {' and '.join(sorted(changes))}"
        yield Entry(manifest, Fault(NOT_PLAIN, detail), id=cut.id)
        return
    if not cut.supervisions:
        detail = f"{where}: the cut {cut.id} has no supervision"
        yield Entry(_segment(manifest, cut, cut.start, cut.duration, cut.channel), no_transcript(detail), id=cut.id)
    for own in cut.supervisions:
        audio = _segment(manifest, cut, cut.start + own.start, own.duration, own.channel)
        said = own.text if isinstance(own.text, str) else no_transcript(f"{where}: {own.id} has no text")
        yield Entry(audio, said, None if own.speaker is None else str(own.speaker), id=str(own.id))


def _segment(manifest: Path, cut: Any, start: float, duration: float, channel: int | list[int]) -> Segment:
    of_cut, spoken = ({own} if isinstance(own, int) else set(own) for own in (cut.channel, channel))
    wanted = of_cut & spoken or of_cut
    source = next((source for source in cut.recording.sources if wanted & set(source.channels)), None)
    if source is None:
        raise ValueError(f"the recording has no channel {min(wanted)}")
    if not -1e-3 < start <= start + duration < float("inf"):  # sums of floats can fall just below 0
        raise ValueError(f"no part of a recording starts at {start} s and lasts {duration} s")
    channels = tuple(place for place, own in enumerate(source.channels) if own in wanted)
    first, end = round(max(start, 0.0), 6), round(start + duration, 6)
    return Segment(recipe_path(manifest.parent, source.source), first, end, channels)
