"""What is known of audio that decoded well, kept in the cache so that no file is decoded again until it changes.

There is an index file for each folder of audio, so any subset, split or manifest of a corpus finds the same entries.
"""

import gzip
import json
import logging
import os
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from mishear.core.audio import Recording, read_recording
from mishear.core.errors import InputError
from mishear.core.files import write_file
from mishear.core.progress import tracked
from mishear.core.signals import SAMPLE_RATE
from mishear.datamodules.clips import Audio, Clip, Content, IndexKey, digest, file_key, index_file, read_clip
from mishear.datamodules.corpus import CUT_SHORT, Fault, Utterance, audio_fault
from mishear.datamodules.mixing.mixture import Mixture
from mishear.datamodules.segments import PastTheEndError, Segment, decode_and_map

_SECONDS_BETWEEN_SAVES = 20
_BYTES_A_PROCESS = 10**8  # a second or two of decoding, which is worth its start
_MOST_AT_ONCE = 32
_LONG_RECORDING = 2 * 10**7  # bytes, which may decode to a gigabyte
_MOST_LONG_AT_ONCE = 4

log = logging.getLogger(__name__)


Source = Audio | Mixture
Records = dict[str, tuple[str, Content]]  # by name, with the stamp of the files


def measure(utterances: Sequence[Utterance]) -> list[float | Fault]:
    """Return each utterance's seconds, or what is wrong with its audio."""
    outcomes = contents([utterance.mixture or utterance.audio for utterance in utterances])
    return [outcome if isinstance(outcome, Fault) else outcome.seconds for outcome in outcomes]


def contents(sources: Sequence[Source]) -> list[Content | Fault]:
    """Return what each file or mixture holds, or what is wrong with it. Faults are looked at anew each time."""
    index = _Index()
    outcomes: dict[int, Content | Fault] = {}
    unknown: dict[int, IndexKey] = {}
    for position, source in enumerate(tracked(sources, "looking for audio", len(sources), "utterances")):
        if (key := _key(source)) is None:
            outcomes[position] = _decode(source)
        elif (known := index.records(key.folder).get(key.name)) and known[0] == key.stamp:
            outcomes[position] = known[1]
        else:
            unknown[position] = key
    jobs: defaultdict[object, list[int]] = defaultdict(list)  # the parts of a recording share one decoding
    for position in unknown:
        jobs[(own.path, own.channels) if isinstance(own := sources[position], Segment) else position].append(position)
    sizes = [sum(int(stamp.partition(":")[0]) for stamp in unknown[job[0]].stamp.split()) for job in jobs.values()]
    try:
        results = _decode_all([[sources[position] for position in job] for job in jobs.values()], sizes)
        decoded = zip(chain.from_iterable(jobs.values()), results, strict=True)
        for position, outcome in tracked(decoded, "indexing audio", len(unknown), "utterances"):
            outcomes[position] = outcome
            if not isinstance(outcome, Fault):
                index.add(unknown[position], outcome)
    finally:
        index.save()
    return [outcomes[position] for position in range(len(sources))]


def _key(source: Source) -> IndexKey | None:
    if isinstance(source, Path | Clip):
        return file_key(source) if isinstance(source, Path) else source.index_key()
    keys = [key for key in map(_key, source.files) if key]
    if len(keys) < len(source.files):
        return None
    return IndexKey(keys[0].folder, digest(repr(source)), " ".join(key.stamp for key in keys))


def _decode_all(jobs: list[list[Source]], sizes: list[int]) -> Iterator[Content | Fault]:
    """In processes, since threads would spend their time on the interpreter's lock between FFmpeg's packets."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(cores, len(jobs), sum(sizes) // _BYTES_A_PROCESS)
    if max(sizes, default=0) > _LONG_RECORDING:
        workers = min(workers, _MOST_LONG_AT_ONCE)
    if workers < 2:
        return chain.from_iterable(map(_decode_job, jobs))
    loader: DataLoader[Source] = DataLoader(
        jobs,  # type: ignore[arg-type]
        batch_size=max(1, min(_MOST_AT_ONCE, len(jobs) // workers**2)),
        num_workers=workers,
        collate_fn=_decode_each,
        generator=torch.Generator(),  # the global one must not depend on what the index already held
    )
    return chain.from_iterable(loader)


def _decode_each(jobs: list[list[Source]]) -> list[Content | Fault]:
    return [outcome for job in jobs for outcome in _decode_job(job)]


def _decode_job(job: list[Source]) -> list[Content | Fault]:
    """A job is one source, or the parts of one recording."""
    if not isinstance(first := job[0], Segment):
        return [_decode(first)]
    try:
        whole = decode_and_map(first.path, first.channels)
    except InputError as error:
        return [audio_fault([first], str(error))] * len(job)
    return [_decode(part, whole) for part in job]


def _decode(source: Source, whole: Recording | None = None) -> Content | Fault:
    try:
        if isinstance(source, Path):
            return Content.of(read_recording(source))
        if isinstance(source, Segment) and whole:
            return source.content_in(whole)
        return source.content() if isinstance(source, Clip) else Content(len(source.render().audio) / SAMPLE_RATE)
    except PastTheEndError as error:
        return Fault(CUT_SHORT, str(error))
    except InputError as error:
        if isinstance(source, Path | Clip):
            return audio_fault([source], str(error))
        # A mixture stops at its first bad file.
        return audio_fault(source.files, "; ".join(filter(None, map(_cause, source.files))) or str(error))


def _cause(audio: Audio) -> str | None:
    try:
        read_clip(audio)
    except InputError as error:
        return str(error)
    return None


class _Index:
    """Jobs share it without a lock. Files are replaced whole, so a race costs at most a second decoding."""

    def __init__(self) -> None:
        self.records = cache(_read_records)
        self._unsaved: defaultdict[str, Records] = defaultdict(dict)
        self._saved_at = time.monotonic()
        self._is_writable = True

    def add(self, key: IndexKey, content: Content) -> None:
        self._unsaved[key.folder][key.name] = key.stamp, content
        if time.monotonic() - self._saved_at >= _SECONDS_BETWEEN_SAVES:  # a job that is killed saves nothing at its end
            self.save()

    def save(self) -> None:
        while self._unsaved and self._is_writable:
            folder, added = self._unsaved.popitem()
            merged = _read_records(folder) | added  # another job may have saved since this one read
            try:
                write_file(_records_file(folder), gzip.compress(json.dumps(merged).encode(), compresslevel=1))
            except InputError:
                self._is_writable = False
                root = _records_file(folder).parent
                log.warning("Cannot save an index in %s; set MISHEAR_CACHE to decode the audio only once.", root)
        self._saved_at = time.monotonic()


def _read_records(folder: str) -> Records:
    """Gzip's checksum tells a damaged file, which counts as empty."""
    try:
        stored = json.loads(gzip.decompress(_records_file(folder).read_bytes()))
        return {name: (stamp, Content(*content)) for name, (stamp, content) in stored.items()}
    except (OSError, EOFError, zlib.error, ValueError, TypeError, AttributeError):
        return {}


def _records_file(folder: str) -> Path:
    return index_file(os.path.realpath(folder), ".json.gz")
