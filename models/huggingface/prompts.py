"""A model's inputs for a clip, as its own processor makes them, but with features that have a gradient."""

import copy
import inspect
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from jinja2 import TemplateError
from torch import Tensor

from mishear.core.errors import InputError, as_input_error
from mishear.core.signals import SAMPLE_RATE
from mishear.models.huggingface.features import FrontEnd, extracted, swelling_noise, zero_padded
from mishear.models.huggingface.quiet import quietly
from mishear.models.modes import full_precision

_REQUEST = "apply_transcription_request"


class Prompter:
    """Asks a processor for a transcription. Its prompt and its masks depend only on the length and the language."""

    def __init__(self, processor: Any, front_end: FrontEnd) -> None:
        self.processor, self.front_end = processor, front_end
        self._features_name = front_end.extractor.model_input_names[0]
        options = inspect.signature(getattr(processor, _REQUEST, processor)).parameters
        self._language_option = next((name for name in ("language", "source_language") if name in options), None)
        must_be_told = self._language_option is not None and options[self._language_option].default is not None
        self.default_language = "en" if must_be_told else None

    def check(self, needs_prompt: bool) -> None:
        """Raise InputError unless the processor gives the front end's features, and a prompt where one is needed."""
        self.front_end.check(lambda extractor, samples: self._ask(extractor, samples, self.default_language))
        if needs_prompt and "input_ids" not in self.for_a_second(self.default_language):
            raise InputError(f"its {type(self.processor).__name__} makes no prompt for a transcription")

    def __call__(self, clip: Tensor, language: str | None) -> dict[str, Tensor]:
        """Return the keyword arguments of the model for a batch of this one clip, on its device."""
        shape, others = self._layout(len(clip), language)
        features = zero_padded(self.front_end(clip)[None], shape)
        if features.shape != shape:
            raise InputError(f"the model's processor would cut a clip of {len(clip) / SAMPLE_RATE:.0f} s; shorten it")
        inputs = {name: torch.tensor(values, device=clip.device) for name, values in others.items()}
        return inputs | {self._features_name: features}

    def for_a_second(self, language: str | None) -> dict[str, list[int]]:
        """Return the inputs beside the features, for a second of audio."""
        return {name: values[0].tolist() for name, values in self._layout(SAMPLE_RATE, language)[1].items()}

    # An attack asks for the same few lengths at every step. Arrays, unlike tensors, outlast inference mode.
    @lru_cache(maxsize=64)  # noqa: B019
    def _layout(self, samples: int, language: str | None) -> tuple[torch.Size, dict[str, np.ndarray]]:
        noise = self.front_end.samples(swelling_noise(samples)).numpy()
        inputs = dict(self._ask(self.front_end.extractor, noise, language))
        shape = inputs.pop(self._features_name).shape
        return shape, {name: values.numpy() for name, values in inputs.items() if isinstance(values, Tensor)}

    def _ask(self, extractor: Any, samples: np.ndarray, language: str | None) -> Any:
        if not hasattr(self.processor, "feature_extractor"):  # a folder that names no processor gives its tokenizer
            return extracted(extractor, samples)
        processor = copy.copy(self.processor)
        processor.feature_extractor = extractor
        options = {self._language_option: language} if self._language_option else {}
        failures = ValueError, TypeError, TemplateError
        refusal = as_input_error(lambda error: f"its {type(processor).__name__} refuses: {error}", *failures)
        with refusal, quietly(), full_precision(torch.device("cpu")):
            if hasattr(processor, _REQUEST):
                return getattr(processor, _REQUEST)(samples, **options)
            return processor(audio=samples, sampling_rate=extractor.sampling_rate, return_tensors="pt", **options)
