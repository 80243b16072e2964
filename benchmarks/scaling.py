"""What ten times the utterances, and ten times the clip length, cost."""

import contextlib
import io
import multiprocessing
import tempfile
from functools import partial

import torch
from lightning_fabric.utilities import move_data_to_device

from mishear.benchmarks.pgd_step import mishear_pgd
from mishear.benchmarks.race import Contender, Setting, peak_mb, print_table, race, timed
from mishear.cli.main import main
from mishear.core.audio import read_audio
from mishear.core.batch import Batch
from mishear.core.signals import SAMPLE_RATE, Waveforms
from mishear.datamodules.catalog import open_corpus
from mishear.models.catalog import load_recognizer
from mishear.models.deepspeech2.architecture import Architecture
from mishear.models.deepspeech2.network import DeepSpeech2
from mishear.models.pipeline import Pipeline

_CLIPS = 4


def utterances(setting: Setting) -> None:
    """Each run has its own process. Memory is that process's whole peak, and time leaves out the fixed costs."""
    counts = 86, 860
    contenders = [Contender(f"{count} utterances", partial(_evaluate, setting, count)) for count in counts]
    for _ in range(setting.rounds):
        for contender in contenders:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                seconds, contender.peak_mb = pool.apply(contender.work)
            contender.seconds.append(seconds)
    print_table("`mishear evaluate` of `ds2-an4` on AN4's training set, 3 steps at one budget", contenders)


def clip_length(setting: Setting) -> None:
    torch.manual_seed(0)
    models = {"`ds2-an4`": (load_recognizer("ds2-an4"), 5), "full-size DeepSpeech2": (DeepSpeech2(Architecture()), 1)}
    for name, (model, steps) in models.items():
        pipeline, contenders = Pipeline(model).to(setting.device), []
        for seconds in 3, 30:
            work = mishear_pgd(pipeline, [_excerpts(setting, seconds)], steps, setting)
            contenders.append(Contender(f"{seconds} s", work, scale=1 / steps))
        contenders[0].work()
        race(contenders, setting.rounds, setting.device)
        print_table(f"A PGD step on {name}: {_CLIPS} clips of LibriSpeech", contenders)


def _evaluate(setting: Setting, count: int) -> tuple[float, float]:
    def run(limit: int) -> float:
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            command = ["evaluate", "--recognizer", "ds2-an4", "--data", str(setting.data / "an4"), "--split", "train"]
            command += ["--limit", str(limit), "--eps", "0.1", "--attack", "pgd", "--steps", "3", "--checks", "0"]
            command += ["--out", folder]
            seconds, status = timed(partial(main, [*command, *setting.trainer_flags()]), setting.device)
        assert status == 0
        return seconds

    run(1)
    return run(count) - run(1), peak_mb(setting.device)


def _excerpts(setting: Setting, seconds: int) -> Batch:
    """Running speech, cut into equal clips. Each gets as many characters as it holds on average."""
    spoken = open_corpus(str(setting.data / "LibriSpeech" / "test-clean")).read("test")
    audio, text = torch.cat([read_audio(u.path) for u in spoken]), " ".join(u.texts[0] for u in spoken)
    samples = seconds * SAMPLE_RATE
    characters = len(text) * samples // len(audio)
    texts = [(text[index * characters : (index + 1) * characters],) for index in range(_CLIPS)]
    batch = Batch(list(map(str, range(_CLIPS))), *Waveforms.from_clips(audio.split(samples)[:_CLIPS]), list(texts))
    return move_data_to_device(batch, setting.device)
