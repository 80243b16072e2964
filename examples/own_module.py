"""An attack inside your own LightningModule: each step trains on the audio that PGD makes of its batch.

python examples/own_module.py --steps 30
"""

import argparse

import torch
from pytorch_lightning import LightningModule, Trainer, seed_everything

import mishear
from mishear.attacks import PGD
from mishear.datamodules import SpeechDataModule


class Hardening(LightningModule):
    def __init__(self, recognizer: mishear.Recognizer) -> None:
        super().__init__()
        self.recognizer = recognizer  # for a network of your own: mishear.CtcModule(network, labels)
        self.attack = PGD(threat="snr", eps=30, steps=3)

    def training_step(self, batch: mishear.Batch) -> torch.Tensor:
        texts = [text for (text,) in batch.texts]
        attacked = self.attack(self.recognizer, batch.audio, texts, lengths=batch.lengths)
        loss = self.recognizer.loss(mishear.Waveforms(attacked, batch.lengths), texts).mean()
        self.log("attacked_loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=1e-3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--limit", type=int)
    options = parser.parse_args()

    seed_everything(0)
    module, data = Hardening(mishear.load("ds2-sample")), SpeechDataModule("sample", batch_size=12, limit=options.limit)
    batch = next(iter(data.train_dataloader()))

    def attacked_loss() -> float:
        texts = [text for (text,) in batch.texts]
        attacked = module.attack(module.recognizer.eval(), batch.audio, texts, lengths=batch.lengths)
        return module.recognizer.loss(mishear.Waveforms(attacked, batch.lengths), texts).mean().item()

    before = attacked_loss()
    trainer = Trainer(max_steps=options.steps, devices=1, logger=False, enable_checkpointing=False)
    trainer.fit(module.train(), data.train_dataloader())
    print(f"The loss under attack on a training batch went from {before:.2f} to {attacked_loss():.2f}")


if __name__ == "__main__":
    main()
