"""wav2vec2, HuBERT, WavLM and the other CTC models that spell in characters."""

import copy
import shutil
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mishear.core.errors import InputError
from mishear.core.files import SCRATCH_SUFFIX, writing
from mishear.core.signals import Signal, Waveforms
from mishear.models.alphabet import CtcAlphabet, best_paths
from mishear.models.ctc import CtcRecognizer
from mishear.models.huggingface.features import FrontEnd
from mishear.models.huggingface.quiet import quietly

FORMAT_VERSION = 1  # of a folder that training wrote


class HuggingFaceCtc(CtcRecognizer):
    gains_from_batches = False

    def __init__(self, model: Any, extractor: Any, tokenizer: Any) -> None:
        super().__init__()
        if type(tokenizer).__name__ != "Wav2Vec2CTCTokenizer":
            raise InputError(f"its {type(tokenizer).__name__} does not spell in characters")
        self.model = model
        self.front_end = FrontEnd(extractor)
        self.tokenizer = tokenizer
        self._config_to_save = copy.deepcopy(model.config)
        self._config_to_save.mishear_format_version = FORMAT_VERSION
        tokens = tokenizer.convert_ids_to_tokens(list(range(model.config.vocab_size)))
        labels = [" " if token == tokenizer.word_delimiter_token else token for token in tokens]
        self.alphabet = CtcAlphabet(labels, blank=tokenizer.pad_token)

    def forward(self, audio: Signal) -> tuple[Tensor, Tensor]:
        assert isinstance(audio, Waveforms)
        logits: list[Tensor] = []
        # Only clips of equal length, such as one mixture's streams, share a pass.
        for _, clips in groupby(audio.clips(), key=len):
            logits += self.model(torch.stack([self.front_end(clip) for clip in clips])).logits
        lengths = audio.lengths.new_tensor([len(frames) for frames in logits])
        return pad_sequence(logits, batch_first=True).float().log_softmax(dim=-1), lengths

    def decode_greedily(self, log_probs: Tensor, lengths: Tensor) -> list[str]:
        return [self.tokenizer.decode(path) for path in best_paths(log_probs, lengths)]

    def prepare_for_training(self) -> None:
        """The feature encoder stays fixed, as is usual. Masking inside the model would hide part of the attack."""
        if hasattr(self.model, "freeze_feature_encoder"):
            self.model.freeze_feature_encoder()
        self.model.config.apply_spec_augment = False

    def save(self, path: Path) -> None:
        """The weights as `path`, and beside them the other files that `from_pretrained` reads."""
        with writing(path), TemporaryDirectory(SCRATCH_SUFFIX, ".", path.parent) as scratch, quietly():
            try:
                self.model.save_pretrained(scratch, max_shard_size=2**62)
            except SafetensorError as error:  # how it reports a full disk
                raise OSError(str(error)) from None
            for part in self._config_to_save, self.front_end.extractor, self.tokenizer:
                part.save_pretrained(scratch)
            # safetensors makes its file private, where the others follow the user's umask.
            shutil.copymode(Path(scratch, "config.json"), Path(scratch, "model.safetensors"))
            for file in sorted(Path(scratch).iterdir(), key=lambda file: file.name == path.name):
                file.replace(path.with_name(file.name))

    def frame_count(self, samples: int) -> int:
        return int(self.model._get_feat_extract_output_lengths(torch.tensor(len(self.front_end(torch.zeros(samples))))))
