"""Which weights of a model train: all but its frozen parts, or only LoRA's (Hu et al., 2021) beside them."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from mishear.core.errors import InputError, check_number
from mishear.core.settings import as_list
from mishear.models.huggingface.pretrained import Pretrained
from mishear.models.recognizer import Recognizer

Parts = str | Sequence[str]
NOTHING = "nothing"


def choose_trained_parts(model: Recognizer, lora: int | None, freeze: Parts | None, seed: int = 0) -> None:
    """Fix the weights whose dotted names hold one of `freeze`. Then give the other linear layers adapters, if any.

    A convolutional feature encoder stays fixed too, as is usual in fine-tuning, unless `freeze` is `NOTHING`.
    """
    model.prepare_for_training()
    network: Any = model.model if isinstance(model, Pretrained) else model
    if NOTHING not in as_list(freeze) and hasattr(network, "freeze_feature_encoder"):
        network.freeze_feature_encoder()
    named = list(network.named_parameters(remove_duplicate=False))
    for part in sorted(set(as_list(freeze)) - {NOTHING}):
        if not (weights := [weight for name, weight in named if f".{part}." in f".{name}."]):
            raise InputError(f"the model has no part {part} to freeze; its weights have names such as {named[-2][0]}")
        for weight in weights:
            weight.requires_grad_(False)
        if not any(weight.requires_grad for _, weight in named):
            raise InputError(f"--freeze {part} leaves nothing to train")
    if lora is not None:
        check_number("lora", lora, at_least=1)
        if not isinstance(model, Pretrained):
            raise InputError("--lora needs a Hugging Face model")
        if model.has_changed:
            raise InputError(
                "--lora needs a base that the adapter can name, and this model came from a checkpoint or has trained "
                "in memory; start from its run's folder"
            )
        from mishear.models.huggingface.adapters import Adapter  # peft takes seconds to import

        vars(model.model)[Pretrained.ADAPTER] = Adapter(model.model, lora, seed)


def fixed_weights(module: nn.Module) -> dict[str, Tensor]:
    """Return the weights that do not train, by their names in the module's state."""
    named = module.named_parameters(remove_duplicate=False)
    return {name: weight for name, weight in named if not weight.requires_grad}
