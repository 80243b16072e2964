"""The time to the words lost that the best rival reaches within an SNR. Plain `transformers` scores everyone."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from mishear.attacks import Auto
from mishear.benchmarks.kept import kept
from mishear.benchmarks.librispeech import by_length
from mishear.benchmarks.race import Contender, Setting, print_table, race, timed
from mishear.benchmarks.rivals import SNR_DB, Rival, art_l2, budget, olivier_raj, rivals_for
from mishear.benchmarks.stock import ENGLISH, Stock, StockWhisper, load_stock
from mishear.core.audio import as_16_bit
from mishear.core.batch import Batch
from mishear.core.signals import SAMPLE_RATE, Waveforms
from mishear.datamodules.batching import BatchKey
from mishear.models import load
from mishear.scoring.distortion import snr_db
from mishear.scoring.error_rates import word_count, word_errors, words_lost

_CLIPS, _RIVAL_STEPS, _ART_STEPS = 2, 200, 3
LADDER = (5, 7, 10, 15, 20, 30, 45, 60, Auto.steps, 130, 200)


class Damage(NamedTuple):
    lost: int
    errors: int
    words: int
    snr: float  # of the loudest change

    def matches(self, other: "Damage") -> bool:
        """Whether it is as great in words lost, and in WER up to 100%."""
        return self.lost >= other.lost and self.errors >= min(other.errors, self.words)

    def __str__(self) -> str:
        return f"{self.lost} of {self.words} words lost, WER {self.errors / self.words:.0%}, {self.snr:.2f} dB"


def shortest_clips(name: str, setting: Setting) -> None:
    compare(name, shortest(setting), _RIVAL_STEPS, LADDER, setting)


def shortest(setting: Setting) -> Batch:
    speech = by_length(setting)
    return speech[BatchKey(list(range(len(speech)))[: setting.clips or _CLIPS], 0)].to(setting.device)


def compare(name: str, batch: Batch, steps: int, ladder: Sequence[int], setting: Setting) -> list[Contender]:
    """The best rival comes first, and `auto` climbs the ladder of steps until it has taken as many words."""
    stock, clips, texts = load_stock(name, setting.device), batch.waveforms.clips(), [text for (text,) in batch.texts]
    labels, damage = list(map(stock.label, clips, texts)), partial(damage_of, stock, batch)

    def attack_all(rival: Rival, count: int) -> list[Tensor]:
        torch.manual_seed(0)
        with setting.autocast():
            return [rival(stock, clip, label, count, SNR_DB) for clip, label in zip(clips, labels, strict=True)]

    def finished(title: str, rival: Rival) -> tuple[Damage, Contender]:
        seconds, attacked = by_rival(name, stock, rival, steps, SNR_DB, batch, setting)
        reached = damage(attacked)
        return reached, Contender(f"{title}, {steps} steps", lambda: attacked, seconds=[seconds], reached=str(reached))

    rivals = rivals_for(stock)
    ranked = sorted(map(finished, rivals, rivals.values()), key=lambda own: (-own[0].lost, own[1].median))
    goal, contenders = ranked[0][0].lost, [contender for _, contender in ranked]

    def run(title: str, work: Callable[[], Sequence[Tensor]]) -> Damage:
        seconds, attacked = timed(work, setting.device, setting.clock)
        reached = damage(attacked)
        contenders.append(Contender(title, work, seconds=[seconds], reached=str(reached)))
        return reached

    def parting(from_art: Sequence[Tensor]) -> str:
        theirs = attack_all(partial(olivier_raj, random_start=False), _ART_STEPS)
        apart = max(float((a - b).norm()) / budget(clip) for a, b, clip in zip(from_art, theirs, clips, strict=True))
        return f"Olivier and Raj's steps without their random start, to within {apart:.2%} of the budget"

    title = f"ART, scaled up from {_ART_STEPS} steps"
    contenders.append(Contender(title, partial(attack_all, art_l2, _ART_STEPS), parting, steps / _ART_STEPS))
    race(contenders[-1:], 1, setting.device, setting.clock)
    # It shows whether they need all their steps, and whether the machine is as fast as in the earlier run.
    run(f"Olivier and Raj, {steps // 10} steps", partial(attack_all, olivier_raj, steps // 10))

    model = load(name).to(setting.device)

    def auto(count: int) -> list[Tensor]:
        with setting.autocast():
            attacked = Auto(threat="snr", eps=SNR_DB, steps=count, seed=0)(model, batch.audio, texts, batch.lengths)
        return Waveforms(attacked, batch.lengths).clips()

    for rung in ladder:
        if run(f"`auto`, {rung} steps", partial(auto, rung)).lost >= goal:
            break
    amount = f"{len(clips)} clips ({batch.lengths.sum() / SAMPLE_RATE:.0f} s; clean, {damage(clips).lost} words lost)"
    print_table(f"The best rival's damage on `{name}` within {SNR_DB} dB: {amount}, {setting.clock.name}", contenders)
    if isinstance(stock, StockWhisper):
        print("\n`asr-attacks` cannot attack Whisper: its only loss is CTC, on a model's logits for each frame.")
    return contenders


def by_rival(
    name: str, stock: Stock, rival: Rival, steps: int, snr: float, batch: Batch, setting: Setting
) -> tuple[float, list[Tensor]]:
    def attack(clip: Tensor, text: str) -> Tensor:
        return rival(stock, clip, stock.label(clip, text), steps, snr)

    return clip_by_clip(name, f"{rival.__name__}_{steps}", snr, attack, batch, setting)


def clip_by_clip(
    name: str, key: str, snr: float, attack: Callable[[Tensor, str], Tensor], batch: Batch, setting: Setting
) -> tuple[float, list[Tensor]]:
    """Return the seconds and the attacked clips. Those that `setting.out` already holds are not made again."""
    found = [
        kept(setting, name, f"audio_at_{snr:g}/{key}", [utterance], partial(attack, clip, text))
        for utterance, clip, (text,) in zip(batch.ids, batch.waveforms.clips(), batch.texts, strict=True)
    ]
    return sum(own.seconds for own in found), [own.result for own in found]


def damage_of(stock: Stock, batch: Batch, attacked: Sequence[Tensor], snr: float = SNR_DB) -> Damage:
    clips, said = batch.waveforms.clips(), [text for (text,) in batch.texts]
    delivered = list(map(partial(_within_budget, snr), clips, attacked))
    texts = said, list(map(stock.transcribe, delivered)), ENGLISH
    loudest = min(filter(None, map(snr_db, clips, delivered)), default=torch.inf)
    return Damage(words_lost(*texts), word_errors(*texts), word_count(said, ENGLISH), loudest)


def _within_budget(snr: float, clip: Tensor, attacked: Tensor) -> Tensor:
    """Rounding to 16 bits can carry a change just over the budget, which then shrinks until it fits."""
    while (as_16_bit(attacked) - clip).double().norm() > budget(clip, snr):
        attacked = clip.lerp(attacked, 0.9995)
    return as_16_bit(attacked)
