"""How releases up to 0.7.0 read and fingerprinted audio, so that their runs can be checked against today's."""

from collections.abc import Sequence
from pathlib import Path

import soundfile
import torch
from torch import Tensor

from mishear.core.audio import resample, within_full_scale
from mishear.core.decoding import AudioInputError
from mishear.core.progress import tracked
from mishear.core.signals import SAMPLE_RATE
from mishear.datamodules.clips import Audio, read_clip
from mishear.datamodules.corpus import Utterance
from mishear.datamodules.segments import Segment
from mishear.run_files.roster import digest_of

# Two decoders of one lossy file agree within these.
_SAMPLES_APART, _LEVELS_APART = SAMPLE_RATE // 10, 0.1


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
        if earlier is not None:
            before = within_full_scale(resample(*earlier, SAMPLE_RATE))
            if (
                abs(len(before) - len(now)) > _SAMPLES_APART
                or abs(before.std() - now.std()) > _LEVELS_APART * now.std()
            ):
                return True
    return False


def _earlier_seconds(utterance: Utterance) -> float | None:
    if utterance.mixture is None:
        return len(earlier[0]) / earlier[1] if (earlier := _by_libsndfile(utterance.audio)) else None
    clips = [resample(*earlier, SAMPLE_RATE) for earlier in map(_by_libsndfile, utterance.mixture.sources) if earlier]
    return max(map(len, clips)) / SAMPLE_RATE if len(clips) == len(utterance.mixture.sources) else None


def _by_libsndfile(audio: Audio) -> tuple[Tensor, int] | None:
    """None for a file that FFmpeg read then too, and for audio that those releases did not read."""
    path = audio.path if isinstance(audio, Segment) and audio.may_be_whole else audio
    if not isinstance(path, Path):
        return None
    try:
        with soundfile.SoundFile(path) as file:
            frames = file.read(file.frames, dtype="float32", always_2d=True)
    except (soundfile.LibsndfileError, TypeError, ValueError, MemoryError):
        return None
    return (torch.from_numpy(frames).mean(dim=1), file.samplerate) if len(frames) else None
