"""The time to the words lost that the best rival reaches within an SNR. Plain `transformers` scores everyone."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from mishear.attacks import Auto
from mishear.benchmarks.librispeech import by_length
from mishear.benchmarks.race import Contender, Setting, print_table, race, timed
from mishear.benchmarks.rivals import SNR_DB, art_l2, asr_attacks_l2, budget, olivier_raj
from mishear.benchmarks.stock import ENGLISH, Stock, StockWhisper, load_stock
from mishear.core.audio import as_16_bit
from mishear.core.batch import Batch
from mishear.core.signals import SAMPLE_RATE, Waveforms
from mishear.datamodules.batching import BatchKey
from mishear.models import load
from mishear.scoring.distortion import snr_db
from mishear.scoring.error_rates import word_count, word_errors, words_lost

Rival = Callable[[Stock, Tensor, str, int], Tensor]
_CLIPS, _RIVAL_STEPS, _ART_STEPS = 2, 200, 3
_LADDER = (5, 10, 15, 20, 30, 45, 60, Auto.steps, 130, 200)


class Damage(NamedTuple):
    lost: int
    errors: int
    words: int
    snr: float  # of the loudest change

    def __str__(self) -> str:
        return f"{self.lost} of {self.words} words lost, WER {self.errors / self.words:.0%}, {self.snr:.2f} dB"


def shortest_clips(name: str, setting: Setting) -> None:
    batch = by_length(setting)[BatchKey(list(range(_CLIPS)), 0)]
    compare(name, batch.to(setting.device), _RIVAL_STEPS, _LADDER, setting)


def compare(name: str, batch: Batch, steps: int, ladder: Sequence[int], setting: Setting) -> list[Contender]:
    """The best rival comes first, and `auto` climbs the ladder of steps until it has taken as many words."""
    stock, clips, texts = load_stock(name, setting.device), batch.waveforms.clips(), [text for (text,) in batch.texts]
    labels, damage = list(map(stock.label, clips, texts)), partial(damage_of, stock, batch)

    def attack_all(rival: Rival, count: int) -> list[Tensor]:
        torch.manual_seed(0)
        with setting.autocast():
            return [rival(stock, clip, label, count) for clip, label in zip(clips, labels, strict=True)]

    def kept(title: str, rival: Rival) -> tuple[Damage, Contender]:
        """A result that `setting.out` already holds is scored again, but not made again."""
        parts = *batch.ids, rival.__name__, steps, setting.device.type, setting.precision, setting.clock.name.split()[0]
        path = setting.out / "rivals" / name.rpartition("/")[2] / f"{'_'.join(map(str, parts))}.pt"
        title = f"{title}, {steps} steps" + ", timed in an earlier run" * path.exists()
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.save(timed(partial(attack_all, rival, steps), setting.device, setting.clock), path)
        seconds, attacked = torch.load(path)
        reached = damage(attacked)
        return reached, Contender(title, lambda: attacked, seconds=[seconds], reached=str(reached))

    rivals: dict[str, Rival] = {"Olivier and Raj": olivier_raj}
    if not isinstance(stock, StockWhisper):
        rivals["`asr-attacks`"] = asr_attacks_l2
    ranked = sorted(map(kept, rivals, rivals.values()), key=lambda own: (-own[0].lost, own[1].median))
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


def damage_of(stock: Stock, batch: Batch, attacked: Sequence[Tensor]) -> Damage:
    clips, said = batch.waveforms.clips(), [text for (text,) in batch.texts]
    delivered = list(map(_within_budget, clips, attacked))
    texts = said, list(map(stock.transcribe, delivered)), ENGLISH
    snr = min(filter(None, map(snr_db, clips, delivered)), default=torch.inf)
    return Damage(words_lost(*texts), word_errors(*texts), word_count(said, ENGLISH), snr)


def _within_budget(clip: Tensor, attacked: Tensor) -> Tensor:
    """Rounding to 16 bits can carry a change just over the budget, which then shrinks until it fits."""
    while (as_16_bit(attacked) - clip).double().norm() > budget(clip):
        attacked = clip.lerp(attacked, 0.9995)
    return as_16_bit(attacked)
