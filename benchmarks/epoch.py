"""An epoch of adversarial training. The rivals get the same batches, augmentation, optimiser and Trainer."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

import torch
from pytorch_lightning import Trainer
from torch import Tensor

from mishear.attacks import PGD
from mishear.attacks.defaults import TRAINING
from mishear.benchmarks.art_way import art_pgd
from mishear.benchmarks.papers_way import PlainDeepSpeech2, RivalAttack, papers_pgd
from mishear.benchmarks.race import Contender, Setting, fastest, print_table, race
from mishear.core.batch import Batch, Transcripts
from mishear.core.signals import Signal, Spectrograms, select_rows
from mishear.datamodules.augmentation import AugmentationConfig
from mishear.datamodules.batching import LoaderConfig
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.speech import SpeechDataModule
from mishear.jobs.settings import RECIPES
from mishear.lightning_modules.adversarial_training import AdversarialTraining
from mishear.lightning_modules.training_settings import AdversaryConfig, OptimizerConfig
from mishear.models.catalog import load_recognizer
from mishear.models.deepspeech2.network import DeepSpeech2
from mishear.models.recognizer import Recognizer
from mishear.run_files.config import read_config

EPS = 0.3
RECIPE = read_config(RECIPES["adversarial"])
RIVALS: dict[str, RivalAttack] = {"The papers' way": papers_pgd, "ART": art_pgd}
PART_SIZES = (1, 2, 4, 24)


def default_recipe(setting: Setting) -> None:
    steps, share = TRAINING.fields["pgd"]["steps"], RECIPE["adversary"]["clean_share"]
    compare(an4_excerpt(setting, 144), steps, share, RIVALS, PART_SIZES, setting)


def an4_excerpt(setting: Setting, utterances: int | None) -> SpeechDataModule:
    corpus = open_corpus(str(setting.data / "an4"))
    return SpeechDataModule(
        corpus, LoaderConfig(**RECIPE["loader"]), AugmentationConfig(**RECIPE["augment"]), limit=utterances
    )


def compare(
    data: SpeechDataModule,
    steps: int,
    clean_share: float,
    rivals: dict[str, RivalAttack],
    sizes: Sequence[int],
    setting: Setting,
) -> list[Contender]:
    """Each rival runs a batch in sorted parts of the best of `sizes`, which changes no gradient."""

    def train(
        attack: RivalAttack | None = None, size: int = 0, steps: int = steps, batches: int | None = None
    ) -> float:
        model = load_recognizer("ds2-an4")
        assert isinstance(model, DeepSpeech2)
        players = (
            EPS,
            PGD(steps=steps, random_start=False),
            AdversaryConfig(0, clean_share),
            OptimizerConfig(**RECIPE["optimizer"]),
        )
        module = (
            AdversarialTraining(model, *players) if attack is None else _Rival(attack, _InParts(model, size), *players)
        )
        module.has_checked_loss = True  # which a run does once, and not in each epoch
        return _fit(module, data, batches, setting)

    def in_rounds(*arguments: Any) -> Callable[[], float]:
        """Each round has new augmentation, and so new shapes to build kernels for, as each real epoch has."""
        seeds = count(1)

        def work() -> float:
            speech.seed = next(seeds)
            return train(*arguments)

        return work

    speech = data.training_speech
    judge = "training loss {:.3f}".format
    contenders = [Contender("mishear", in_rounds(), judge)]
    train(batches=1)
    for name, attack in rivals.items():
        size = fastest(sizes, partial(train, attack, steps=1, batches=4), setting.device)
        contenders.append(Contender(f"{name}, in parts of {size}", in_rounds(attack, size), judge))
    race(contenders, setting.rounds, setting.device)
    amount = f"{len(speech)} utterances ({sum(speech.seconds):.0f} s)"
    print_table(f"An epoch of `ds2-an4` on {amount}, {steps} steps at eps {EPS}, clean share {clean_share}", contenders)
    return contenders


def _fit(module: AdversarialTraining, data: SpeechDataModule, batches: int | None, setting: Setting) -> float:
    trainer = Trainer(
        accelerator=setting.device.type,
        devices=1,
        precision=setting.precision,  # type: ignore[arg-type]
        max_epochs=1,
        limit_train_batches=batches,
        limit_val_batches=0,
        gradient_clip_val=RECIPE["trainer"]["gradient_clip_val"],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(module, data)
    return float(trainer.callback_metrics["train_loss"])


class _InParts(PlainDeepSpeech2):
    def __init__(self, model: DeepSpeech2, size: int) -> None:
        super().__init__(model)
        self.size = size

    def forward(self, audio: Signal) -> tuple[Tensor, Tensor]:
        order = audio.lengths.argsort(descending=True, stable=True)
        parts = [PlainDeepSpeech2.forward(self, select_rows(audio, rows.tolist())) for rows in order.split(self.size)]
        log_probs = torch.nn.utils.rnn.pad_sequence([row for part, _ in parts for row in part], batch_first=True)
        return log_probs[order.argsort()], torch.cat([lengths for _, lengths in parts])[order.argsort()]


class _Rival(AdversarialTraining):
    def __init__(self, attack: RivalAttack, model: Recognizer, *players: Any) -> None:
        super().__init__(model, *players)
        self.rival_attack = attack

    def _training_input(self, batch: Batch, eps: float, seed: int) -> tuple[Signal, list[Transcripts]]:
        model = self.pipeline.recognizer
        assert model.stft is not None
        clean = model.stft.magnitudes(batch.waveforms)
        modes = {module: module.training for module in model.modules()}
        attacked = self.rival_attack(model, clean, [text for (text,) in batch.texts], eps, self.inner_attack.steps)
        for module, training in modes.items():
            module.training = training
        both = Spectrograms(*map(torch.cat, zip(attacked, clean, strict=True)))
        return both if self.adversary.clean_share else attacked, batch.texts
