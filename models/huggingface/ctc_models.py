"""wav2vec2, HuBERT, WavLM and the other CTC models that spell in characters."""

from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mishear.core.errors import InputError
from mishear.core.signals import Signal, Waveforms
from mishear.models.alphabet import CtcAlphabet, best_paths
from mishear.models.ctc import CtcRecognizer
from mishear.models.huggingface.pretrained import Pretrained


class HuggingFaceCtc(Pretrained, CtcRecognizer):
    """A `transformers` CTC model whose labels are characters."""

    def __init__(self, model: Any, extractor: Any, tokenizer: Any) -> None:
        if type(tokenizer).__name__ != "Wav2Vec2CTCTokenizer":
            raise InputError(f"its {type(tokenizer).__name__} does not spell in characters")
        super().__init__(model, extractor, tokenizer)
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

    def frame_count(self, samples: int) -> int:
        return int(self.model._get_feat_extract_output_lengths(torch.tensor(len(self.front_end(torch.zeros(samples))))))
