"""What every recogniser around a `transformers` model shares: its parts, and how it trains and is saved."""

import copy
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from safetensors import SafetensorError

from mishear.core.errors import InputError
from mishear.core.files import SCRATCH_SUFFIX, writing
from mishear.core.signatures import Signatures
from mishear.models import provenance
from mishear.models.huggingface.features import FrontEnd
from mishear.models.recognizer import Recognizer
from mishear.models.weights import load_weights

FORMAT_VERSION = 1  # of a folder that training wrote
ADAPTER_FOLDER, ADAPTER_CONFIG = "adapter", "adapter_config.json"


class Pretrained(Recognizer):
    """A `transformers` model with its feature extractor and its tokenizer."""

    # Attributes of `model`, which shallow copies of the recogniser share.
    ADAPTER, _CHANGED = "mishear_adapter", "mishear_has_changed"
    gains_from_batches = False
    origin: str | None = None  # the adapter or the difference that it was loaded from
    commit: str | None = None  # on the Hub, from which it or its base was loaded

    def __init__(self, model: Any, extractor: Any, tokenizer: Any) -> None:
        super().__init__()
        self.model = model
        self.front_end = FrontEnd(extractor)
        self.tokenizer = tokenizer
        self._config_to_save = copy.deepcopy(model.config)
        self._config_to_save.mishear_format_version = FORMAT_VERSION

    @property
    def source(self) -> str:
        """The name or path from which the model loads again, as it was before any training."""
        source = self.origin or self.model.name_or_path
        return str(Path(source).absolute()) if source and Path(source).exists() else source

    @property
    def revision(self) -> str | None:  # type: ignore[override]
        return None if self.origin or self.has_changed else self.commit

    @property
    def has_changed(self) -> bool:
        """Whether its weights are no longer those of `source`."""
        return self._CHANGED in vars(self.model)

    def note_change(self) -> None:
        """Record that training or a checkpoint has changed the weights."""
        vars(self.model)[self._CHANGED] = True

    def merged_model(self) -> Any:
        """Return the `transformers` model, or while it has an adapter a plain copy that computes the same."""
        return adapter.merged_copy() if (adapter := vars(self.model).get(self.ADAPTER)) else self.model

    def merge_adapter(self) -> None:
        """Add any adapter that training gave the model to its own weights."""
        if adapter := vars(self.model).pop(self.ADAPTER, None):
            adapter.merge()

    def prepare_for_training(self) -> None:
        """Masking inside the model would hide part of the attack."""
        for part in self.model.modules():  # an encoder may have a config of its own
            if hasattr(getattr(part, "config", None), "apply_spec_augment"):
                part.config.apply_spec_augment = False

    def save(self, path: Path | str, training_audio: Signatures | None = None) -> None:
        """Write the weights as `path`, and beside them the other files that `from_pretrained` reads.

        An adapter is merged into those weights, and also written by itself into a folder beside them.
        """
        from mishear.models.huggingface.quiet import quietly  # which imports transformers

        path, training_audio = Path(path), training_audio or provenance.known_audio(self)
        if path.name != "model.safetensors":
            raise InputError(f"a Hugging Face model is a folder; save it as {path.parent / 'model.safetensors'}")
        with writing(path), TemporaryDirectory(SCRATCH_SUFFIX, ".", path.parent) as scratch, quietly():
            try:
                self.merged_model().save_pretrained(scratch, max_shard_size=2**62)
                if adapter := vars(self.model).get(self.ADAPTER):
                    adapter.save(Path(scratch, ADAPTER_FOLDER), self.source)
                    path.with_name(ADAPTER_FOLDER).mkdir(exist_ok=True)
            except SafetensorError as error:  # how it reports a full disk
                raise OSError(str(error)) from None
            for part in self._config_to_save, *self._preprocessors():
                part.save_pretrained(scratch)
            if training_audio is not None:
                provenance.add_to_hugging_face_folder(Path(scratch), training_audio)
                if adapter:
                    provenance.add_to_adapter_folder(Path(scratch, ADAPTER_FOLDER), training_audio)
            # safetensors makes its file private, where the others follow the user's umask.
            for file in Path(scratch).rglob("*.safetensors"):
                shutil.copymode(Path(scratch, "config.json"), file)
            for file in sorted(filter(Path.is_file, Path(scratch).rglob("*")), key=lambda file: file.name == path.name):
                file.replace(path.parent / file.relative_to(scratch))

    def restore(self, path: Path | str) -> None:
        from mishear.models.catalog import load_recognizer  # which imports this module

        load_weights(Path(path), (kept := load_recognizer(path)).state_dict(), self)
        self.note_change()
        if audio := provenance.known_audio(kept):
            provenance.note_training(self, audio)

    def _preprocessors(self) -> list[Any]:
        return [self.front_end.extractor, self.tokenizer]
