"""Harden a recogniser under your own Lightning Trainer, then measure it beside its parent.

python examples/stock_trainer.py --epochs 3 --devices 2
"""

import argparse

from pytorch_lightning import Trainer, seed_everything
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger

import mishear
from mishear.attacks import PGD
from mishear.datamodules import SpeechDataModule
from mishear.lightning_modules import AdversarialTraining, OptimizerConfig, RobustnessEvaluation


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recognizer", default="ds2-sample")
    parser.add_argument("--data", default="sample", help="the bundled synthetic speech, or any corpus of your own")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--limit", type=int)
    options = parser.parse_args()

    seed_everything(0)
    data = SpeechDataModule(options.data, batch_size=12, limit=options.limit)
    module = AdversarialTraining(
        mishear.load(options.recognizer), eps=0.3, attack=PGD(steps=2), optimizer=OptimizerConfig(average=0.9)
    )
    best = ModelCheckpoint(monitor="val_score")
    trainer = Trainer(
        max_epochs=options.epochs,
        devices=options.devices,
        gradient_clip_val=1.0,
        callbacks=[best, EarlyStopping("val_score", patience=3)],
        logger=CSVLogger("runs", name="stock_trainer"),
        log_every_n_steps=1,
    )
    trainer.fit(module, data)

    for name in options.recognizer, best.best_model_path:  # a checkpoint loads wherever a model's name does
        evaluation = RobustnessEvaluation(name, PGD(steps=10), eps=[0, 0.3])
        trainer.test(evaluation, data, verbose=False)
        clean, attacked = evaluation.report.cells
        trainer.print(f"{name}: WER {clean.wer:.1%} clean, {attacked.wer:.1%} attacked, on {clean.utterances} clips")


if __name__ == "__main__":
    main()
