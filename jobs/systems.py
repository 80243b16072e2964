"""The options that describe a pipeline, and the pipelines that they describe."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import torch
from torch import nn

from mishear.core.errors import InputError
from mishear.core.settings import as_list, part_of
from mishear.defenses.catalog import DEFENSES, parse_defenses
from mishear.jobs.settings import JobSettings, PathName
from mishear.lightning_modules.measurement import System
from mishear.models import Pipeline, Recognizer, Separator
from mishear.models.catalog import as_recognizer, as_separator, name_of
from mishear.models.decoding import DecoderConfig, language_code
from mishear.models.modes import restoring

Model = Recognizer | PathName
Models = Model | Sequence[Model] | Mapping[str, Model]


@dataclass(frozen=True, kw_only=True)
class PipelineSettings(DecoderConfig, JobSettings):
    """What stands before and behind a recogniser.

    Args:
        separator: A separator's name, Hugging Face id or file. With one, the data are mixtures.
        separator_rate: Its sample rate, if its file has that wrong.
        defense: NAME or NAME:SETTING, applied in order.
        language: A code such as de, for decoding, the loss and the text rule.
    """

    separator: Separator | PathName | None = field(default=None, metadata={"key": "separator"})
    separator_rate: int | None = None
    defense: str | Sequence[str] | None = field(default=None, metadata={"repeats": "+", "names": DEFENSES})
    language: str | None = None

    def systems(self, recognizers: Models, rates: Mapping[str, int | None] | None = None) -> list[System]:
        """Load every recogniser behind every separator, or alone if there is none. `rates` are by separator."""
        if not (models := by_name(recognizers)):
            raise InputError("recognizer lists no model")
        if not self.separator and self.separator_rate is not None:
            raise InputError("--separator_rate is for mixtures; add a --separator")
        defenses, decoder = parse_defenses(as_list(self.defense), self.seed), part_of(DecoderConfig, self)
        rates = rates or {}
        fronts = {
            name: as_separator(own, rates.get(name, self.separator_rate))
            for name, own in by_name(self.separator).items()
        }
        backs = {
            name: decoder.attach(name, as_recognizer(own), language_code(self.language)) for name, own in models.items()
        }
        names: list[str | None] = [*fronts] or [None]
        return [
            System(back, front, Pipeline(backs[back], fronts.get(front or ""), defenses), decoder.label(backs[back]))
            for front in names
            for back in backs
        ]


def by_name(models: object) -> dict[str, object]:
    """Return one model, a list or a mapping of them under the names that results will give them."""
    if isinstance(models, Mapping):
        return dict(models)
    named: dict[str, object] = {}
    for model in as_list(models):
        name = name_of(model)
        if named.setdefault(name, model) != model:
            raise InputError(f"two models are named {name}; give them as a dict of names and models")
    return named


@contextmanager
def left_as_found(*models: object) -> Iterator[None]:
    """Afterwards a caller's models have their devices, modes, dropout and trainable weights again, come what may."""
    with ExitStack() as stack:
        for model in (own for given in models for own in by_name(given).values() if isinstance(own, nn.Module)):
            stack.callback(model.to, next(model.parameters(), torch.empty(0)).device)  # Lightning leaves it on the CPU
            stack.enter_context(restoring(list(model.modules()), "training"))
            stack.enter_context(restoring([own for own in model.modules() if isinstance(own, nn.Dropout)], "p"))
            stack.enter_context(restoring(list(model.parameters()), "requires_grad"))
        yield
