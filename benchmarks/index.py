"""The start of a training run on as many utterances as LibriSpeech's 960 hours, without and with the index."""

import os
import shutil
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import soundfile

from mishear.benchmarks.race import Contender, Setting, print_table, race
from mishear.core.signals import SAMPLE_RATE
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.corpus import check_apart
from mishear.datamodules.screening import TextCheck
from mishear.datamodules.speech import SpeechDataModule
from mishear.models.catalog import load_recognizer
from mishear.models.recognizer import Recognizer

_UTTERANCES = {"train-clean-100": 28_539, "train-clean-360": 104_014, "train-other-500": 148_688, "dev-clean": 2_703}
_PER_CHAPTER = 48
_LENGTHS = 64
_SECONDS = (8.0, 16.6)  # LibriSpeech's mean is 12.3
_WORDS_A_SECOND = 2.7
_RECOGNIZERS = ("ds2-an4", "facebook/wav2vec2-base-960h")


def librispeech_size(setting: Setting) -> None:
    words = [word for u in open_corpus(str(setting.data / "LibriSpeech")).read("test") for word in u.texts[0].split()]
    models = {name: load_recognizer(name) for name in _RECOGNIZERS}
    with TemporaryDirectory() as scratch, patch.dict(os.environ, MISHEAR_CACHE=f"{scratch}/cache"):
        root = Path(scratch, "LibriSpeech")
        generate_tree(root, _UTTERANCES, words)
        first = Contender("first start, ds2-an4", partial(start, root, models["ds2-an4"]), str)
        later = [Contender(f"later start, {name}", partial(start, root, model), str) for name, model in models.items()]
        race([first], 1, setting.device)
        race(later, setting.rounds, setting.device)
        size = sum(path.stat().st_size for path in Path(scratch, "cache").rglob("*.gz"))
    print_table(f"Listing, screening and check_apart; the index has {size / 1e6:.1f} MB", [first, *later])


def start(root: Path, recognizer: Recognizer) -> str:
    """What `mishear train` does with its data before the first step."""
    data = SpeechDataModule(open_corpus(str(root)), text_checks=[TextCheck(recognizer)])
    training, validation = data.training_speech, data.speech("validation")
    check_apart(training.utterances, validation.utterances, "training and the validation")
    return f"{len(training):,} + {len(validation):,} utterances, {sum(training.seconds) / 3600:.0f} h"


def generate_tree(root: Path, sizes: dict[str, int], words: list[str]) -> None:
    """Hard links to a few silent FLAC files, which are tiny, with transcripts as long as real ones."""
    rng, chapters = np.random.default_rng(0), 0
    (root / "silences").mkdir(parents=True)
    lengths = {root / "silences" / f"{n}.flac": seconds for n, seconds in enumerate(np.linspace(*_SECONDS, _LENGTHS))}
    for path, seconds in lengths.items():
        soundfile.write(path, np.zeros(round(seconds * SAMPLE_RATE)), SAMPLE_RATE)
    silences = list(lengths)
    for split, size in sizes.items():
        for first in range(0, size, _PER_CHAPTER):
            chapters += 1
            speaker = chapters * 2 // 5
            (folder := root / split / str(speaker) / str(chapters)).mkdir(parents=True)
            lines = []
            for number in range(min(_PER_CHAPTER, size - first)):
                name, silence = f"{speaker}-{chapters}-{number:04}", silences[rng.integers(_LENGTHS)]
                (folder / f"{name}.flac").hardlink_to(silence)
                said = rng.integers(len(words), size=round(lengths[silence] * _WORDS_A_SECOND))
                lines.append(f"{name} {' '.join(words[index] for index in said)}\n")
            (folder / f"{speaker}-{chapters}.trans.txt").write_text("".join(lines))
    shutil.rmtree(root / "silences")
