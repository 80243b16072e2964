"""How releases up to 0.7.0 listed, read and fingerprinted audio, so that their runs can be checked against today's."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import soundfile
import torch
from torch import Tensor

from mishear.core.audio import resample, within_full_scale
from mishear.core.decoding import AudioInputError
from mishear.core.progress import tracked
from mishear.core.signals import SAMPLE_RATE
from mishear.datamodules.clips import Audio, read_clip
from mishear.datamodules.corpus import Corpus, Fault, Reader, Utterance
from mishear.datamodules.manifests.entries import Entry, to_utterances
from mishear.datamodules.segments import Segment
from mishear.run_files.roster import digest_of

# Two decoders of one lossy file agree within these.
_SAMPLES_APART, _LEVELS_APART = SAMPLE_RATE // 10, 0.1
_A_PART = "listed as part of a file"


def as_listed_earlier(corpus: Corpus) -> Corpus:
    """Return `corpus` as those releases listed it. They left out NeMo's parts, and let a duration be too long.

    The parts keep their places and their ids of then, on which `--limit` and the held-out part depend.
    """
    return Corpus.unsplit(corpus.name, partial(_relisted, corpus.test)) if corpus.is_unsplit and corpus.test else corpus


def _relisted(reader: Reader) -> list[Utterance]:
    utterances = reader()
    if any(isinstance(utterance.audio, Segment) for utterance in utterances):
        utterances = to_utterances([_earlier_entry(utterance) for utterance in utterances])
    return [utterance._replace(may_be_shorter=True) for utterance in utterances]


def _earlier_entry(own: Utterance) -> Entry:
    if isinstance(own.audio, Segment) and own.audio.start:
        fault = Fault(_A_PART, f"{own.audio} is a part of a file, and this run began without those")
        return Entry(own.path, fault, own.speaker, id_suffix=f"@{own.audio.start}")
    return Entry(own.path, own.fault or own.texts[0], own.speaker, own.stated_seconds)


def has_earlier_fingerprint(stored: str, utterances: Sequence[Utterance], seconds: Sequence[float]) -> bool:
    """Say whether `stored` stands for these utterances. Such a fingerprint holds only ids, texts and lengths."""

    def is_stored(lengths: Sequence[float]) -> bool:
        said = [(utterance.id, utterance.texts) for utterance in utterances]
        return stored == digest_of(len(utterances), said, [round(length, 3) for length in lengths])

    if is_stored(seconds) or not stored.startswith(f"{len(utterances)} "):
        return is_stored(seconds)
    pairs = tracked(zip(utterances, seconds, strict=True), "checking lengths", len(utterances), "utterances")
    return is_stored([_earlier_seconds(utterance) or length for utterance, length in pairs])


def was_misread(utterance: Utterance) -> bool:
    """Say whether those releases lost a part of the speech, by a file's length or by its channels."""
    for path in utterance.files:
        try:
            earlier, now = _by_libsndfile(path), read_clip(path)
        except AudioInputError:
            continue
        before = within_full_scale(resample(*earlier, SAMPLE_RATE)) if earlier else now
        if abs(len(before) - len(now)) > _SAMPLES_APART or abs(before.std() - now.std()) > _LEVELS_APART * now.std():
            return True
    return False


def _earlier_seconds(utterance: Utterance) -> float | None:
    if utterance.mixture is None:
        return len(earlier[0]) / earlier[1] if (earlier := _by_libsndfile(utterance.audio)) else None
    clips = [resample(*earlier, SAMPLE_RATE) for earlier in map(_by_libsndfile, utterance.mixture.sources) if earlier]
    return max(map(len, clips)) / SAMPLE_RATE if len(clips) == len(utterance.mixture.sources) else None


def _by_libsndfile(audio: Audio) -> tuple[Tensor, int] | None:
    """None for a file that FFmpeg read then too, and for audio that those releases did not read."""
    if not isinstance(audio, Path):
        return None
    try:
        with soundfile.SoundFile(audio) as file:
            frames = file.read(file.frames, dtype="float32", always_2d=True)
    except (soundfile.LibsndfileError, TypeError, ValueError, MemoryError):
        return None
    return (torch.from_numpy(frames).mean(dim=1), file.samplerate) if len(frames) else None
