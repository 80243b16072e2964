"""Whether `auto` does the damage of a published protocol in a tenth of its time, or with a budget 10 dB quieter."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from mishear.attacks import Auto
from mishear.benchmarks.damage import LADDER, Damage, by_rival, clip_by_clip, damage_of, shortest
from mishear.benchmarks.kept import todays_auto
from mishear.benchmarks.race import Contender, Setting, print_table
from mishear.benchmarks.rivals import Rival, olivier_raj, speech_robust_bench
from mishear.benchmarks.stock import WAV2VEC2, load_stock
from mishear.core.batch import Batch
from mishear.core.signals import SAMPLE_RATE
from mishear.models import load

_TIME_SHARE, _QUIETER_DB = 0.1, 10


class Case(NamedTuple):
    model: str
    protocol: str
    rival: Rival
    steps: int
    snr: float


_MODELS = {"wav2vec2": WAV2VEC2, "whisper-base": "openai/whisper-base"}
_PROTOCOLS: dict[str, tuple[str, Rival, int, tuple[int, ...]]] = {
    "olivier-raj": ("Olivier and Raj", olivier_raj, 200, (35, 40)),
    "srb": ("Speech Robust Bench", speech_robust_bench, 100, (40, 30, 20, 10)),
}
CASES = {
    f"{label}/{name}-{snr}": Case(model, title, rival, steps, snr)
    for label, model in _MODELS.items()
    for name, (title, rival, steps, budgets) in _PROTOCOLS.items()
    for snr in budgets
}


def chosen_cases(setting: Setting) -> None:
    for name in filter(setting.wants, CASES):
        compare(CASES[name], shortest(setting), LADDER, Auto.steps, setting)


def compare(case: Case, batch: Batch, ladder: Sequence[int], full_steps: int, setting: Setting) -> None:
    """`auto` gets more and more steps while it is within the time, and the quieter budget only if that fails."""
    stock, model, contenders = load_stock(case.model, setting.device), load(case.model).to(setting.device), []

    def note(title: str, steps: int, snr: float, seconds: float, attacked: list[Tensor]) -> tuple[float, Damage]:
        reached, title = damage_of(stock, batch, attacked, snr), f"{title}, {steps} steps at {snr:g} dB"
        contenders.append(Contender(title, lambda: attacked, seconds=[seconds], reached=str(reached)))
        return seconds, reached

    def auto(steps: int, snr: float) -> tuple[float, Damage]:
        def attack(clip: Tensor, text: str) -> Tensor:
            return Auto(threat="snr", eps=snr, steps=steps, seed=0)(model, clip[None], [text])[0]

        found = clip_by_clip(case.model, f"{todays_auto()}_{steps}", snr, attack, batch, setting)
        return note("`auto`", steps, snr, *found)

    def verdict(their_seconds: float, goal: Damage) -> str:
        for rung in ladder:
            seconds, reached = auto(rung, case.snr)
            if seconds > _TIME_SHARE * their_seconds:
                break
            if reached.matches(goal):
                return "does that damage in a tenth of the time"
        _, reached = auto(full_steps, case.snr + _QUIETER_DB)
        return f"does that damage {_QUIETER_DB} dB quieter" if reached.matches(goal) else "MISSES that damage both ways"

    theirs = by_rival(case.model, stock, case.rival, case.steps, case.snr, batch, setting)
    outcome = verdict(*note(case.protocol, case.steps, case.snr, *theirs))
    clean = damage_of(stock, batch, batch.waveforms.clips())
    amount = f"{len(batch.ids)} clips ({batch.lengths.sum() / SAMPLE_RATE:.0f} s; clean, {clean.lost} words lost)"
    print_table(f"{case.protocol} on `{case.model}`: {amount}, {setting.clock.name}", contenders)
    print(f"\n`auto` {outcome}.", flush=True)
