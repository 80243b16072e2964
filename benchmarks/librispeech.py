"""The clips on which pretrained recognisers are raced."""

import math

from mishear.benchmarks.race import Setting
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.screening import screen
from mishear.datamodules.speech import SpeechDataModule, SpeechSet


def by_length(setting: Setting, under_seconds: float = math.inf) -> SpeechSet:
    """Return test-clean, or dev-clean for validation, with the shortest clip first."""
    folder = setting.data / "LibriSpeech" / ("test-clean" if setting.split == "test" else "dev-clean")
    speech = SpeechDataModule(open_corpus(str(folder))).speech("test")
    pairs = sorted(zip(speech.seconds, speech.utterances, strict=True), key=lambda pair: pair[0])
    return SpeechSet(screen([utterance for seconds, utterance in pairs if seconds < under_seconds]))
