"""The time until both of a mixture's streams say one speaker's words, at the DI that the thesis's way reached."""

import torch
from lightning_fabric.utilities import move_data_to_device
from torch import Tensor, nn

from mishear.attacks.defaults import TRINH_LEARNING_RATE, TRINH_STEPS
from mishear.attacks.loop import AttackLoop
from mishear.attacks.objectives import SameWords
from mishear.attacks.settings import AttackSettings
from mishear.benchmarks.papers_way import attack_mode
from mishear.benchmarks.race import Contender, Setting, print_table, race
from mishear.core.audio import as_16_bit
from mishear.core.batch import Batch
from mishear.core.signals import Waveforms
from mishear.datamodules.batching import BatchKey
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.mixing.options import MixtureOptions
from mishear.datamodules.mixtures import MixtureDataModule
from mishear.models.catalog import load_recognizer, load_separator
from mishear.models.pipeline import Pipeline
from mishear.models.tuned.matmul import Linear
from mishear.scoring.distortion import snr_db
from mishear.scoring.text_rules import BASIC

_MIXTURES = 2


def shortest_mixtures(setting: Setting) -> None:
    options = MixtureOptions(librispeech=str(setting.data / "LibriSpeech"))
    corpus = open_corpus(str(setting.data / "libri2mix_metadata" / "libri2mix_test-clean.csv"), options)
    mixtures = MixtureDataModule(corpus, options=options).speech("test")
    for index in sorted(range(len(mixtures)), key=mixtures.seconds.__getitem__)[:_MIXTURES]:
        compare("facebook/wav2vec2-base-960h", mixtures[BatchKey([index], 0)], TRINH_STEPS, setting)


def compare(recognizer: str, mixture: Batch, thesis_steps: int, setting: Setting) -> list[Contender]:
    ours, stock = (
        Pipeline(load_recognizer(recognizer), load_separator("convtasnet-small")).to(setting.device) for _ in range(2)
    )
    attack_mode(stock)
    for module in stock.requires_grad_(False).modules():
        if isinstance(module, Linear):
            module.__class__ = nn.Linear  # type: ignore[assignment]
    mixture = move_data_to_device(mixture, setting.device)
    with torch.no_grad():
        target_batch = SameWords().make_target_batch(ours, mixture)
    to_match: list[float | None] = []

    def thesis() -> tuple[Tensor, str]:
        audio, steps = thesis_attack(stock, target_batch, thesis_steps, setting)
        to_match.append(snr_db(mixture.audio[0], as_16_bit(audio[0])))
        return audio, steps

    def minimal() -> tuple[Tensor, str]:
        attack = AttackSettings(attack="minimal", enough_snr=to_match[-1]).build(ours, torch.inf)
        assert isinstance(attack, AttackLoop)
        with setting.autocast():
            example = attack(ours, mixture)
        assert example.losses is not None and attack.warm_up is not None
        warm_up = f"{attack.warm_up.steps} through the separator towards the clean source"
        return example.audio.samples, f"{len(example.losses[0])} steps, after {warm_up}"

    def judge(outcome: tuple[Tensor, str]) -> str:
        audio, steps = as_16_bit(outcome[0]), outcome[1]
        (heard,) = ours.transcribe(Waveforms(audio, mixture.lengths), mixture.sources)
        exact = f"{sum(map(BASIC.same_words, heard, target_batch.texts[0]))} of {len(heard)} streams exact"
        return f"{exact}, DI {snr_db(mixture.audio[0], audio[0]):.1f} dB, {steps}"

    contenders = [Contender("mishear", minimal, judge), Contender("The thesis's way", thesis, judge)]
    race(contenders[::-1], 1, setting.device)
    print_table(f"A chain attack through convtasnet-small and {recognizer}: {mixture.ids[0]}", contenders)
    return contenders


def thesis_attack(pipeline: Pipeline, target_batch: Batch, steps: int, setting: Setting) -> tuple[Tensor, str]:
    """Adam from zero for every step, with a recogniser pass for each stream."""
    delta = torch.zeros_like(target_batch.audio, requires_grad=True)
    optimizer = torch.optim.Adam([delta], TRINH_LEARNING_RATE)
    scaler = torch.amp.GradScaler(setting.device.type, enabled=setting.precision == "16-mixed")
    for _ in range(steps):
        with setting.autocast():
            ((streams, _),) = pipeline.separate(Waveforms(target_batch.audio + delta, target_batch.lengths))
            losses = [
                pipeline.recognizer.loss(Waveforms.from_clips([one]), target_batch.texts[0][:1]) for one in streams
            ]
        optimizer.zero_grad()
        scaler.scale(torch.cat(losses).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    return target_batch.audio + delta.detach(), f"{steps} steps"
