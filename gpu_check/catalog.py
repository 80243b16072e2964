"""Every check, under a name of the form PART/SUBJECT/PRECISION."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from mishear.attacks.catalog import ATTACKS
from mishear.attacks.threats import THREATS, Unbounded
from mishear.defenses.catalog import BUILT_IN_CHANNELS, DEFENSES
from mishear.gpu_check import agreement, speed, work
from mishear.gpu_check.bench import RANDOM_CHAIN, RANDOM_RECOGNIZERS, RECOGNIZER, SEPARATOR, Bench

Check = Callable[[Bench], str]  # it returns what it found, or raises

_SNR = {"threat": "snr", "eps": 30}
_PGD = {"attack": "pgd", **_SNR}
_CHAIN_ATTACKS: dict[str, dict[str, Any]] = {
    "same-words": {"eps": 0.2},
    "minimal": {"attack": "minimal", "target": "stop", "eps": 0.2},
    "separation": {"objective": "separation", "eps": 0.2},
}


def checks(bench: Bench, precisions: Sequence[str]) -> dict[str, Callable[[], str]]:
    """Return the checks in their order. One without a precision in its name runs in the device's default."""
    named = [
        (f"{name}/{precision}", check, bench.in_precision(precision))
        for name, check in _in_each_precision().items()
        for precision in precisions
    ]
    named += [(name, check, bench) for name, check in _once().items()]
    return {name: partial(check, own) for name, check, own in named}


def _in_each_precision() -> dict[str, Check]:
    attack, training = partial(partial, work.attack), partial(partial, work.training)
    models = RECOGNIZER, *RANDOM_RECOGNIZERS, SEPARATOR, RANDOM_CHAIN
    return {
        **{f"gradients/{name}": partial(agreement.gradients, name) for name in models},
        **{f"wers/{name}": partial(agreement.error_rates, name) for name in (RECOGNIZER, SEPARATOR)},
        **{f"attacks/{name}": attack(RECOGNIZER, _options_of(name)) for name in ATTACKS},
        **{f"threats/{name}": attack(RECOGNIZER, _options_under(name)) for name in THREATS},
        **{f"defenses/{name}": attack(RECOGNIZER, _PGD | {"defense": name, "draws": 2}) for name in DEFENSES},
        **{f"channels/{name}": attack(RECOGNIZER, _PGD | {"through": name, "draws": 2}) for name in BUILT_IN_CHANNELS},
        **{f"models/{name}": attack(name, _options_of("auto")) for name in RANDOM_RECOGNIZERS},
        **{f"targeted/{name}": attack(name, _PGD | {"target": "five"}) for name in RANDOM_RECOGNIZERS},
        **{f"chain/{name}": attack(SEPARATOR, options) for name, options in _CHAIN_ATTACKS.items()},
        f"chain/{RANDOM_CHAIN}": attack(RANDOM_CHAIN, _PGD | {"objective": "untargeted"}),
        "training/clean": training("deepspeech2", {"config": "clean"}),
        **{f"training/{name}": training(name, {} if name == "deepspeech2" else _SNR) for name in RANDOM_RECOGNIZERS},
        "training/separator": training(SEPARATOR, {"config": "separator"}),
        "commands/train": work.train_command,
        "commands/evaluate": work.evaluate_command,
        "commands/attack": work.attack_command,
        "speed/training-step": speed.training_step,
    }


def _once() -> dict[str, Check]:
    return {
        "commands/benchmark": work.benchmark_command,
        "commands/transfer": work.transfer_command,
        "commands/report": work.report_command,
        "commands/transcribe": work.transcribe_command,
        "commands/separate": work.separate_command,
        "commands/demo": work.demo_command,
        **{f"speed/sweep-{name}": partial(speed.sweep, name) for name in ("wav2vec2", "whisper")},
    }


def _options_of(attack: str) -> dict[str, Any]:
    if ATTACKS[attack].seeks_quietest:
        return {"attack": attack, "target": "stop"}
    return {"attack": attack, **_SNR} | ({"steps": 1} if attack in ("fgsm", "noise") else {})


def _options_under(threat: str) -> dict[str, Any]:
    attack = "adam" if threat == Unbounded.name else "pgd"
    return {"attack": attack, "threat": threat, "eps": THREATS[threat].one_budget}
