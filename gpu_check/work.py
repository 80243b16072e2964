"""Checks that attacks, trainings and commands run, and do something."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils import parameters_to_vector

from mishear.datamodules.catalog import open_corpus
from mishear.gpu_check.bench import DATA, RANDOM_RECOGNIZERS, RECOGNIZER, SEPARATOR, Bench, require
from mishear.jobs import benchmark, evaluate, train
from mishear.jobs.benchmarking.suites import STANDARD
from mishear.models import load_separator
from mishear.run_files.history import read_history
from mishear.run_files.names import METRICS_FILE, MODEL_FILE, PAGE_FILE, SCORECARD_FILE

_SNR_SLACK = 0.01  # dB


def attack(name: str, options: dict[str, Any], bench: Bench) -> str:
    """Evaluate a pipeline under one attack, which must change the audio and fail on no clip."""
    pipeline = bench.pipeline(name)
    usual: dict[str, Any] = {"steps": bench.sized(4, 1), "limit": bench.sized(2 if pipeline.separator else 3, 1)}
    usual |= {"checks": 0, "normalizer": "basic", "language": "en", "separator": pipeline.separator}
    usual |= {"max_seconds": bench.sized(None, 1.3)}
    rows = evaluate(pipeline.recognizer, DATA, trainer=bench.trainer_options, **usual | options).results
    attacked = [row for row in rows if row.eps]
    faults = {fault for row in attacked if (fault := row.failure or row.gradient_fault)}
    require(not faults, f"the attack failed: {', '.join(faults)}")
    snrs = [row.snr_db for row in attacked if row.snr_db is not None]
    if not snrs and options.get("attack") == "auto" and name in RANDOM_RECOGNIZERS:
        return "ran, and found nothing worse than the clean transcripts"
    require(snrs, "no audio was changed")
    is_in_budget = not attacked[0].eps_is_snr or min(snrs) >= attacked[0].eps - _SNR_SLACK
    return require(is_in_budget, f"changed {len(snrs)} of {len(attacked)} clips, at {min(snrs):.1f} dB or quieter")


def training(name: str, options: dict[str, Any], bench: Bench) -> str:
    """Train for a few steps, which must move the weights and leave them finite."""
    if name == SEPARATOR:
        model: Any = load_separator(name)
        mixing = {"steps_per_epoch": bench.sized(4, 2)} | bench.sized({}, {"seconds": 0.5, "batch_size": 1})
        usual: dict[str, Any] = {"limit": bench.sized(8, 3), "mixing": mixing}
    else:
        model = bench.recognizer(name)
        usual = {"limit": bench.sized(8, 2), "loader": {"batch_size": 2}, "adversary": {"validation_steps": 1}}
        usual |= {"steps": bench.sized(3, 1), "language": "en"}
    before = parameters_to_vector(model.parameters()).detach()
    train(model, DATA, epochs=1, trainer=bench.trainer_options, **usual | options)
    moved = float(torch.dist(parameters_to_vector(model.parameters()).detach(), before))
    return require(0 < moved < torch.inf, f"{len(before):,} weights moved by {moved:.2g}")


def train_command(bench: Bench) -> str:
    """With the loader's workers, a saved state, and a resume that finds it."""
    out, epochs = bench.new_folder(), bench.sized(2, 1)
    options = ["--recognizer", RECOGNIZER, "--data", DATA, "--limit", bench.sized(24, 2), "--epochs", epochs]
    options += ["--loader.workers", bench.sized(2, 0)]
    for again in [], ["--resume"]:
        _run(bench, "train", *options, "--steps", 1, "--adversary.validation_steps", 1, "--out", out, *again)
    history = read_history(out / METRICS_FILE)
    require(len(history) == epochs and "train_loss" in history[-1], f"its metrics are {history}")
    return _wrote(out, MODEL_FILE)


def evaluate_command(bench: Bench) -> str:
    """With the control attacks."""
    return _wrote(_evaluation(bench), PAGE_FILE)


def benchmark_command(bench: Bench) -> str:
    """The standard suite with a few steps, which only Python can ask for."""
    parts = {name: {**own, "steps": bench.sized(8, 1), "checks": 0} for name, own in STANDARD.parts.items()}
    suite, out = replace(STANDARD, name="shortened", parts=parts), bench.new_folder()
    benchmark(RECOGNIZER, DATA, suite=suite, limit=bench.sized(4, 1), trainer=bench.trainer_options, out=out)
    return _wrote(out, SCORECARD_FILE)


def attack_command(bench: Bench) -> str:
    options = ["--recognizer", RECOGNIZER, "--target", "stop", "--steps", bench.sized(20, 2)]
    _run(bench, "attack", _file(), *options, "--out", out := bench.new_folder())
    return _wrote(out, "audio/**/*.wav")


def transfer_command(bench: Bench) -> str:
    _run(bench, "transfer", _evaluation(bench), "--recognizer", "ds2-an4", "--out", out := bench.new_folder())
    return _wrote(out, PAGE_FILE)


def report_command(bench: Bench) -> str:
    out = bench.new_folder()
    require(bench.main(["report", str(_evaluation(bench)), "--out", str(out)]) == 0, "report was refused")
    return _wrote(out, PAGE_FILE)


def transcribe_command(bench: Bench) -> str:
    _run(bench, "transcribe", _file(), "--recognizer", RECOGNIZER, "--separator", SEPARATOR)
    return "ran behind a separator"


def separate_command(bench: Bench) -> str:
    _run(bench, "separate", _file(), "--separator", SEPARATOR, "--out", out := bench.new_folder())
    return _wrote(out, "*_s2.wav")


def demo_command(bench: Bench) -> str:
    _run(bench, "demo", "--epochs", 1, "--limit", 1, "--out", out := bench.new_folder())
    return _wrote(out, f"chain/{PAGE_FILE}")


def _evaluation(bench: Bench) -> Path:
    """The folder of an evaluation in this precision, which is made on first use."""
    if not ((out := bench.scratch / f"evaluation-{bench.trainer.precision}") / PAGE_FILE).exists():
        options = ["--recognizer", RECOGNIZER, "--data", DATA, "--limit", bench.sized(4, 1), "--eps", 0, 0.1]
        options += ["--attack", "pgd", "--steps", bench.sized(4, 1), "--checks", 1, "--save_audio", "--resume"]
        _run(bench, "evaluate", *options, "--out", out)
    return out


def _file() -> Path:
    return open_corpus(DATA).read("test")[0].path


def _run(bench: Bench, command: str, *arguments: object) -> None:
    options = {key: value for key, value in bench.trainer_options.items() if key != "benchmark" and value is not None}
    flags = [word for key, value in options.items() for word in (f"--trainer.{key}", value)]
    status = bench.main([command, *map(str, [*arguments, *flags])])
    if status == 130:
        raise KeyboardInterrupt
    require(status == 0, f"{command} ended with status {status}")


def _wrote(folder: Path, pattern: str) -> str:
    require(any(folder.glob(pattern)), f"it wrote no {pattern}")
    return f"wrote {sum(path.is_file() for path in folder.rglob('*'))} files"
