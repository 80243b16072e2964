"""Before a job follows a recogniser's loss, that loss is checked on a few of the job's own clips."""

import heapq
from contextlib import suppress

import torch

from mishear.core.decoding import AudioInputError
from mishear.datamodules.batching import BatchKey
from mishear.datamodules.speech_set import SpeechSet
from mishear.models.loss_check import with_checked_loss
from mishear.models.pipeline import Pipeline

_CLIPS = 3
_BEST_SECONDS = 3.0  # enough for several words, and quick


def check_loss(
    name: str, pipeline: Pipeline, speech: SpeechSet, device: torch.device, has_true_texts: bool = True
) -> None:
    """Raise InputError if the recogniser's loss disagrees with its transcripts. Of a mixture, one source is used."""
    clips, references = [], []
    for index in heapq.nsmallest(_CLIPS, range(len(speech)), lambda index: abs(speech.seconds[index] - _BEST_SECONDS)):
        with suppress(AudioInputError):  # the job itself names or skips a file that has gone bad
            batch = speech[BatchKey([index], 0)].to(device)
            clips.append(batch.audio[0] if batch.sources is None else batch.sources[0, 0])
            references.append(batch.texts[0][0] if has_true_texts else "")
    if clips:
        home = next(pipeline.recognizer.parameters(), clips[0]).device
        pipeline.recognizer = with_checked_loss(name, pipeline.recognizer.to(device), clips, references).to(home)
