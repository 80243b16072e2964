"""An attack follows the loss and is scored on transcripts, so its figures mean nothing if the two disagree."""

import math
from collections.abc import Sequence

import regex
import torch
from torch import Tensor

from mishear.core.errors import InputError
from mishear.core.signals import SAMPLE_RATE, Waveforms
from mishear.core.text import words_of
from mishear.models.modes import frozen, full_precision
from mishear.models.recognizer import Recognizer
from mishear.scoring.error_rates import word_count, word_errors

_LONGEST = 15 * SAMPLE_RATE  # samples of each clip that the check uses
_TOLERANCE = 5.0  # nats: room for another spelling in tokens, and far below what one wrong label costs
_SURE_NATS_A_WORD = 1.0  # a model that gives its own transcript more is guessing
_MOST_ERRORS = 0.2  # the WER up to which a transcript cannot be a guess
_UNSCORED = regex.compile(r"[<\[]|\B'|'\B")  # tags and quote marks, which a model may write and labels leave out


def with_checked_loss(
    name: str, recognizer: Recognizer, clips: Sequence[Tensor], references: Sequence[str]
) -> Recognizer:
    """Return the recogniser in its own style, once its transcripts are about the likeliest texts under its loss.

    Args:
        name: The model's name, for the InputError that most clips' failing raises.
        recognizer: The model, on the clips' device.
        clips: A few unpadded clips of speech.
        references: What is said in each, or "" where that is not known.
    """
    clips, device = [clip[:_LONGEST] for clip in clips], clips[0].device
    verdicts: list[str] = []
    with torch.no_grad(), frozen(recognizer, device), full_precision(device):
        recognizer = recognizer.in_own_style(clips)
        for clip, reference in zip(clips, references, strict=True):
            if 2 * verdicts.count("") < len(clips) and (reading := _reading(recognizer, clip)):
                verdicts.append(_fault(recognizer, Waveforms.from_clips([clip]), *reading, reference))
    if 2 * len(faults := list(filter(None, verdicts))) > len(verdicts):
        raise InputError(
            f"the loss of {name} does not describe what it transcribes, so an attack would chase the wrong text: "
            f"{faults[0]}; make the loss use the labels, blank and prompt that decoding does"
        )
    return recognizer


def _reading(recognizer: Recognizer, clip: Tensor) -> tuple[str, float | None] | None:
    """The transcript, and the decoder's own loss for it where that is known. None if the clip can show nothing."""
    heard, loss = recognizer.read_greedily(clip) or (recognizer.transcribe(Waveforms.from_clips([clip]))[0], None)
    is_unusable = not words_of(heard) or _UNSCORED.search(heard) or getattr(heard, "reached_cap", False)
    return None if is_unusable or (loss or 0) > _loss_when_sure(heard) else (heard, loss)


def _fault(recognizer: Recognizer, audio: Waveforms, heard: str, decoded_loss: float | None, reference: str) -> str:
    """What is wrong with the loss on this clip, or "" if nothing is."""

    def loss(text: str) -> float:
        try:
            return float(recognizer.loss(audio, [text]))
        except (InputError, LookupError, ValueError):  # not every text can be spelled
            return math.inf

    own = loss(heard)
    opening = f"it hears {heard!r} and gives that a loss of {own:.1f}"
    is_guess = not own <= _loss_when_sure(heard)
    if decoded_loss is not None and not own <= decoded_loss + _TOLERANCE:
        return f"{opening}, where its decoder's own score is {decoded_loss:.1f}"
    # Doubled, a text is wrong in any language, and still spelled in the model's own letters.
    if not is_guess and (other := loss(doubled := f"{heard} {heard}")) <= own:
        return f"{opening}, and {other:.1f} to {doubled!r}"
    if decoded_loss is not None or not is_guess:
        return ""
    for rival in f"{heard} ", f" {heard}", "":
        if (other := loss(rival)) < own / 2:
            return f"{opening}, and only {other:.1f} to {rival!r}"
    is_right = word_errors([reference], [heard]) <= _MOST_ERRORS * word_count([reference])
    return f"{opening}, though it hears the clip well" if is_right else ""


def _loss_when_sure(text: str) -> float:
    return _TOLERANCE + _SURE_NATS_A_WORD * word_count([text])
