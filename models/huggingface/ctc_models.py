"""wav2vec2, HuBERT, Parakeet and the other CTC models of `transformers`."""

from functools import partial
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
from mishear.models.long_recordings import LONGEST_WHOLE, frames_in_windows
from mishear.models.subwords import WORD_MARK, SubwordAlphabet


class HuggingFaceCtc(Pretrained, CtcRecognizer):
    """A `transformers` CTC model, whose labels are characters or pieces of words."""

    def __init__(self, model: Any, extractor: Any, tokenizer: Any) -> None:
        super().__init__(model, extractor, tokenizer)
        self.alphabet = alphabet_of(tokenizer, model.config)

    def forward(self, audio: Signal) -> tuple[Tensor, Tensor]:
        assert isinstance(audio, Waveforms)
        logits: list[Tensor] = []
        # Only clips of equal length, such as one mixture's streams, share a pass.
        for samples, clips in groupby(audio.clips(), key=len):
            if samples <= LONGEST_WHOLE:
                logits += self._logits(*clips)
            else:
                logits += [frames_in_windows(lambda part: self._logits(part)[0], self.frame_count, x) for x in clips]
        lengths = audio.lengths.new_tensor([len(frames) for frames in logits])
        return pad_sequence(logits, batch_first=True).float().log_softmax(dim=-1), lengths

    def decode_greedily(self, log_probs: Tensor, lengths: Tensor) -> list[str]:
        if isinstance(self.alphabet, SubwordAlphabet):
            return super().decode_greedily(log_probs, lengths)
        return [self.tokenizer.decode(path) for path in best_paths(log_probs, lengths)]

    def frame_count(self, samples: int) -> int:
        count = (
            getattr(self.model, "_get_subsampling_output_length", None) or self.model._get_feat_extract_output_lengths
        )
        return int(count(torch.tensor(len(self.front_end(torch.zeros(samples))))))

    def _logits(self, *clips: Tensor) -> Tensor:
        return self.model(torch.stack([self.front_end(clip) for clip in clips])).logits


def alphabet_of(tokenizer: Any, config: Any) -> CtcAlphabet:
    """Return the labels of a CTC model with this tokenizer and config, or raise InputError."""
    tokens = tokenizer.convert_ids_to_tokens(list(range(config.vocab_size)))
    if type(tokenizer).__name__ == "Wav2Vec2CTCTokenizer":
        labels = [" " if token == tokenizer.word_delimiter_token else token for token in tokens]
        return CtcAlphabet(labels, blank=tokenizer.pad_token)
    pieces = [(token or f"<{index}>").replace(WORD_MARK, " ") for index, token in enumerate(tokens)]
    if not any(piece.startswith(" ") for piece in pieces):
        raise InputError(f"its {type(tokenizer).__name__} has neither characters nor SentencePiece's pieces of words")
    return SubwordAlphabet(pieces, pieces[config.pad_token_id], partial(tokenizer.encode, add_special_tokens=False))
