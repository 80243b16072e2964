"""LoRA, through `peft`."""

import copy
from pathlib import Path
from typing import Any

import peft
import torch
from torch import nn

from mishear.core.errors import InputError


class Adapter:
    """Puts adapters on a model's trainable linear layers, in place, and fixes all else. It is no module itself."""

    def __init__(self, model: Any, rank: int, seed: int) -> None:
        output = model.get_output_embeddings()  # a decoder's is tied to its input
        linear = ((name, own) for name, own in model.named_modules() if isinstance(own, nn.Linear))
        if not (layers := [name for name, own in linear if own.weight.requires_grad and own is not output]):
            raise InputError("--freeze leaves no linear layer for --lora")
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            self._wrapped = peft.get_peft_model(model, peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=layers))

    def save(self, folder: Path, base: str) -> None:
        """Write what `PeftModel.from_pretrained` reads."""
        self._wrapped.active_peft_config.base_model_name_or_path = base
        self._wrapped.save_pretrained(str(folder), save_embedding_layers=False)
        (folder / "README.md").unlink(missing_ok=True)  # an empty form

    def merged_copy(self) -> Any:
        """Return a plain model that computes the same."""
        return copy.deepcopy(self._wrapped).merge_and_unload()

    def merge(self) -> None:
        """Make the model itself a plain one again, with every weight trainable."""
        self._wrapped.merge_and_unload().requires_grad_()


def base_of(folder: Path) -> str:
    """Return the name of the model that the adapter in this folder belongs to."""
    if not (base := peft.PeftConfig.from_pretrained(str(folder)).base_model_name_or_path):
        raise InputError("it names no base model")
    return base


def merge_into(model: Any, folder: Path) -> None:
    """Add the adapter in this folder to the model's own weights."""
    peft.PeftModel.from_pretrained(model, str(folder)).merge_and_unload().requires_grad_()
