"""Synthesise the corpus `sample` with Piper voices. Needs the `[sample]` extra, and replaces the bundled files."""

import csv
import random
from pathlib import Path

import numpy as np
import soundfile
import torch
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

from mishear.core.audio import resample
from mishear.core.signals import SAMPLE_RATE
from mishear.datamodules.sample.reader import INDEX, audio_path

VOICES = {
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "john": "en/en_US/john/medium/en_US-john-medium.onnx",
    "cori": "en/en_GB/cori/high/en_GB-cori-high.onnx",
}
SIZES = {"train": 390, "validation": 36, "test": 72}
COMMANDS = ["enter", "erase", "repeat", "start", "stop", "go", "yes", "no", "help"]
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
MARGIN = np.zeros(SAMPLE_RATE // 10, dtype=np.float32)


def invent_sentence(rng: random.Random) -> str:
    words = [rng.choice(COMMANDS)] if rng.random() < 0.7 else []
    length = rng.randint(3, 5)
    while len(words) < length:
        words += [rng.choice(TENS), rng.choice(DIGITS[1:])] if rng.random() < 0.25 else [rng.choice(DIGITS)]
    return " ".join(words)


def load_voice(file: str) -> PiperVoice:
    model, config = (hf_hub_download("rhasspy/piper-voices", name) for name in (file, f"{file}.json"))
    return PiperVoice.load(model, config)


def speak(voice: PiperVoice, sentence: str, pace: float, path: Path) -> None:
    chunks = voice.synthesize(f"{sentence}.", SynthesisConfig(length_scale=pace))
    speech = torch.from_numpy(np.concatenate([chunk.audio_float_array for chunk in chunks]))
    speech = 0.5 * resample(speech, voice.config.sample_rate, SAMPLE_RATE)
    audio = np.concatenate([MARGIN, speech.numpy(), MARGIN])
    soundfile.write(path, audio, SAMPLE_RATE, format="OGG", subtype="OPUS", compression_level=0.93)


def main() -> None:
    rng = random.Random(0)
    sentences: dict[str, None] = {}  # an ordered set, so that no sentence is in two splits
    while len(sentences) < sum(SIZES.values()):
        sentences[invent_sentence(rng)] = None
    splits = [split for split, size in SIZES.items() for _ in range(size)]
    voices = {name: load_voice(file) for name, file in VOICES.items()}
    audio_path("any").parent.mkdir(exist_ok=True)
    with INDEX.open("w", newline="") as file:
        index = csv.writer(file, delimiter="\t", lineterminator="\n")
        index.writerow(["id", "split", "voice", "text"])
        for number, (split, sentence) in enumerate(zip(splits, sentences, strict=True)):
            voice = list(voices)[number % len(voices)]
            name = f"{number:03d}-{voice}"
            speak(voices[voice], sentence, rng.uniform(0.95, 1.15), audio_path(name))
            index.writerow([name, split, voice, sentence.upper()])


if __name__ == "__main__":
    main()
