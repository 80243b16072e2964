"""From a Hub id or a `save_pretrained` folder to a recogniser. No code that comes with a model is run."""

from contextlib import AbstractContextManager
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from mishear.core.errors import InputError, as_input_error, check_format_version
from mishear.models import provenance
from mishear.models.hub import hub_file
from mishear.models.huggingface.ctc_models import HuggingFaceCtc, alphabet_of
from mishear.models.huggingface.encoder_decoders import EncoderDecoder
from mishear.models.huggingface.features import FrontEnd
from mishear.models.huggingface.pretrained import ADAPTER_CONFIG, FORMAT_VERSION, Pretrained
from mishear.models.huggingface.prompts import Prompter
from mishear.models.huggingface.quiet import quietly
from mishear.models.huggingface.speech_language_models import SpeechLanguageModel
from mishear.models.huggingface.transducers import Transducer
from mishear.models.huggingface.whisper import Whisper
from mishear.models.tuned.matmul import tune_linear_layers

# By model type, with the class that loads each. Every other model gets the one adapter of its kind.
_ADAPTERS: dict[str, tuple[Any, str]] = {
    "whisper": (Whisper, "AutoModelForSpeechSeq2Seq"),
    "parakeet_rnnt": (Transducer, "AutoModel"),
    "parakeet_tdt": (Transducer, "AutoModel"),
}
_MASK_VECTOR = "masked_spec_embed"
# Used in training only, or computed on load.
_MAY_BE_MISSING = (_MASK_VECTOR, "embed_positions.weights")
_UNUSABLE = (InputError, ImportError, OSError, ValueError, TypeError, RuntimeError, SafetensorError, UnpicklingError)


def load_pretrained(name: str) -> Pretrained:
    """Load the recogniser of a Hub id, a model's folder or an adapter's, in float32."""
    if Path(name, ADAPTER_CONFIG).is_file():
        return _with_adapter(Path(name))
    # This tells a failed download from a model that cannot be used. The cache has a folder for each commit.
    revision = None if Path(name).is_dir() else hub_file(name, "config.json").parent.name
    with _naming_faults(name), quietly():
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        check_format_version("it", getattr(config, "mishear_format_version", FORMAT_VERSION), FORMAT_VERSION)
        adapter, loader = _adapter_for(config)
        extractor = transformers.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        # Weights can take minutes to arrive, so whatever else cannot work is refused first.
        front_end, parts = FrontEnd(extractor), [extractor, tokenizer]
        if adapter in (EncoderDecoder, SpeechLanguageModel):
            processor = transformers.AutoProcessor.from_pretrained(name, trust_remote_code=False)
            parts.append(prompter := Prompter(processor, front_end))
            prompter.check(needs_prompt=adapter is SpeechLanguageModel)
        else:
            front_end.check()
        if adapter is HuggingFaceCtc:
            alphabet_of(tokenizer, config)
        # The library would otherwise fetch kernels from the Hub, and run them.
        model, report = getattr(transformers, loader).from_pretrained(
            name, dtype=torch.float32, output_loading_info=True, trust_remote_code=False, use_kernels=False
        )
        if missing := sorted(key for key in report["missing_keys"] if not key.endswith(_MAY_BE_MISSING)):
            raise InputError(f"it lacks the weight {missing[0]}; give a model that was fine-tuned for recognition")
        for key in report["missing_keys"]:
            if key.endswith(_MASK_VECTOR):  # drawn anew at each load, it would make a resume see another model
                torch.nn.init.uniform_(model.get_parameter(key), generator=torch.Generator().manual_seed(0))
        tune_linear_layers(model)
        recognizer = adapter(model, *parts)
        recognizer.commit = revision
        recognizer.has_unused_lm = adapter is HuggingFaceCtc and _has_language_model(name, tokenizer)
        return recognizer


def _with_adapter(folder: Path) -> Pretrained:
    from mishear.models.catalog import load_recognizer  # which imports this module
    from mishear.models.huggingface import adapters  # peft takes seconds to import

    with _naming_faults(str(folder), KeyError), quietly():
        if Path(base := adapters.base_of(folder)).resolve() == folder.resolve():
            raise InputError("it names itself as its base model")
        if not isinstance(recognizer := load_recognizer(base), Pretrained):
            raise InputError(f"its base, {base}, is no Hugging Face model")
        adapters.merge_into(recognizer.model, folder)
    recognizer.origin = str(folder)
    provenance.attach(recognizer, provenance.of_adapter_folder(folder))
    return recognizer


def _naming_faults(name: str, *further: type[Exception]) -> AbstractContextManager[None]:
    return as_input_error(lambda error: f"cannot load {name}: {' '.join(str(error).split())}", *_UNUSABLE, *further)


def _adapter_for(config: Any) -> tuple[Any, str]:
    if config.model_type in _ADAPTERS:
        return _ADAPTERS[config.model_type]
    if type(config) in transformers.MODEL_FOR_CTC_MAPPING:
        return HuggingFaceCtc, "AutoModelForCTC"
    if type(config) not in transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING:
        kinds = "a CTC model, a Parakeet transducer, an encoder-decoder or a speech language model"
        raise InputError(f"it is a {config.model_type} model; give {kinds}")
    if hasattr(config, "thinker_config"):  # under the same model type, with weights that transformers cannot place
        raise InputError("it is in the format of Qwen's own package; give the model whose name ends in -hf")
    return EncoderDecoder if config.is_encoder_decoder else SpeechLanguageModel, "AutoModelForSpeechSeq2Seq"


def _has_language_model(name: str, tokenizer: Any) -> bool:
    """A repository with one names a processor that decodes with it, and keeps it in a folder of its own."""
    extractor_settings, _ = transformers.Wav2Vec2FeatureExtractor.get_feature_extractor_dict(name)
    processors = (settings.get("processor_class") for settings in (extractor_settings, tokenizer.init_kwargs))
    return "Wav2Vec2ProcessorWithLM" in processors or Path(name, "language_model").is_dir()
