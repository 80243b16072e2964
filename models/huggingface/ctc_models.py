"""wav2vec2, HuBERT, Parakeet and the other CTC models of `transformers`."""

from functools import partial
from typing import Any

from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mishear.core.errors import InputError
from mishear.core.signals import Signal, Waveforms
from mishear.models.alphabet import CtcAlphabet, best_paths
from mishear.models.ctc import CtcRecognizer
from mishear.models.huggingface.frame_models import FrameModel
from mishear.models.long_recordings import LONGEST_WHOLE, frames_in_windows
from mishear.models.subwords import WORD_MARK, SubwordAlphabet


class HuggingFaceCtc(FrameModel, CtcRecognizer):
    """A `transformers` CTC model, whose labels are characters or pieces of words."""

    def __init__(self, model: Any, extractor: Any, tokenizer: Any) -> None:
        super().__init__(model, extractor, tokenizer)
        self.alphabet = alphabet_of(tokenizer, model.config)

    def forward(self, audio: Signal) -> tuple[Tensor, Tensor]:
        assert isinstance(audio, Waveforms)
        clips = audio.clips()
        logits = self._frames(clips) if max(map(len, clips)) <= LONGEST_WHOLE else list(map(self._frames_alone, clips))
        lengths = audio.lengths.new_tensor([len(frames) for frames in logits])
        return pad_sequence(logits, batch_first=True).float().log_softmax(dim=-1), lengths

    def decode_greedily(self, log_probs: Tensor, lengths: Tensor) -> list[str]:
        if isinstance(self.alphabet, SubwordAlphabet):
            return super().decode_greedily(log_probs, lengths)
        return [self.tokenizer.decode(path) for path in best_paths(log_probs, lengths)]

    def _frames_alone(self, clip: Tensor) -> Tensor:
        if len(clip) <= LONGEST_WHOLE:
            return self._frames([clip])[0]
        return frames_in_windows(self._frames_alone, self.frame_count, clip)

    def _encode(self, inputs: Tensor, mask: Tensor | None) -> Tensor:
        return self.model(inputs, attention_mask=mask).logits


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
