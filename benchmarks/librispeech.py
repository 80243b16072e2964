"""The clips on which pretrained recognisers are raced."""

import math

from mishear.benchmarks.race import Setting
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.screening import screen
from mishear.datamodules.speech import SpeechDataModule, SpeechSet


def by_length(setting: Setting, under_seconds: float = math.inf) -> SpeechSet:
    """Return test-clean, with the shortest clip first."""
    speech = SpeechDataModule(open_corpus(str(setting.data / "LibriSpeech" / "test-clean"))).speech("test")
    pairs = sorted(zip(speech.seconds, speech.utterances, strict=True), key=lambda pair: pair[0])
    return SpeechSet(screen([utterance for seconds, utterance in pairs if seconds < under_seconds]))
