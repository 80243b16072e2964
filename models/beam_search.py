"""Beam search for CTC models, with an optional word n-gram model, through torchaudio's Flashlight decoder."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

from mishear.core.errors import InputError, as_input_error
from mishear.core.text import words_of
from mishear.models.alphabet import CtcAlphabet

_IMPOSSIBLE = -1e4  # a log-probability that stands for minus infinity
_LN_10 = 2.302585  # KenLM's scores are base 10, and the model's are natural
_MARKERS = {"<s>", "</s>", "<unk>", "<UNK>"}


class BeamSearch:
    """Decodes log-probabilities (batch, frames, labels) to texts. `DecoderConfig` explains its settings."""

    def __init__(self, alphabet: CtcAlphabet, width: int, lm: str | None, lm_weight: float, word_bonus: float) -> None:
        if alphabet.space is None:
            raise InputError("beam search needs a model that spells in letters and spaces")
        try:
            from torchaudio.models.decoder import ctc_decoder
        except (ImportError, OSError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"beam search needs the extra beam, and this PyTorch's torchaudio: {cause}") from None
        self.alphabet, self.space = alphabet, alphabet.space
        self.lm = None if lm is None else Path(lm).expanduser()
        spellings = {} if self.lm is None else _spellings(self.lm, alphabet)
        self.words = {tuple(ids) for ids in spellings.values()}
        # Tokens go by their numbers, so that no label can upset the lexicon's format.
        lines = [" ".join([word, *map(str, [*ids, self.space])]) + "\n" for word, ids in spellings.items()]
        with TemporaryDirectory() as folder:
            (lexicon := Path(folder, "lexicon.txt")).write_text("".join(lines), encoding="utf-8")
            with as_input_error(lambda error: f"cannot read {self.lm}: {str(error).splitlines()[-1]}", RuntimeError):
                self._search = ctc_decoder(
                    lexicon=str(lexicon) if spellings else None,
                    tokens=list(map(str, range(len(alphabet.labels)))),
                    lm=self.lm and str(self.lm),
                    beam_size=width,
                    lm_weight=_LN_10 * lm_weight,
                    word_score=word_bonus,
                    log_add=True,
                    blank_token=str(alphabet.blank),
                    sil_token=str(self.space),
                )

    def __call__(self, log_probs: Tensor, lengths: Tensor) -> list[str]:
        return list(map(self.text_of, self.best_paths(log_probs, lengths)))

    def best_paths(self, log_probs: Tensor, lengths: Tensor) -> list[list[int]]:
        """Return, for each utterance, the label that its best text has in each frame."""
        pooled = self.alphabet.pooled(log_probs).cpu()  # as the lexicon's words are spelled
        clips = (frames[:length] for frames, length in zip(pooled, lengths.tolist(), strict=True))
        return [next(self.paths(frames), []) for frames in clips]

    def paths(self, frames: Tensor) -> Iterator[list[int]]:
        """Yield the beam's paths through pooled log-probabilities (frames, labels) on the CPU, the best first."""
        # A word counts only once a space follows it, and not every model writes one at the end.
        closing = torch.full((1, frames.shape[1]), _IMPOSSIBLE).index_fill(1, torch.tensor(self.space), 0.0)
        emissions = torch.cat([frames.float().nan_to_num(_IMPOSSIBLE), closing]).contiguous()
        # torchaudio's own call collapses the paths. Flashlight opens and ends each with a label that has no frame.
        for found in self._search.decoder.decode(emissions.data_ptr(), *emissions.shape):
            yield found.tokens[1 : 1 + len(frames)]

    def text_of(self, path: list[int]) -> str:
        """Return what one of its paths writes."""
        return " ".join("".join(self.alphabet.labels[label] for label in self.alphabet.collapsed(path)).split())

    def check_target(self, text: str) -> None:
        """Raise InputError if the text has a word that the language model lacks."""
        for word in words_of(text) if self.lm is not None else ():
            if tuple(self.alphabet.encode(word)) not in self.words:
                spelled = self.alphabet.spell(word)
                raise InputError(f"{self.lm} lacks the word {spelled}, so no audio decodes to the target")


def _spellings(path: Path, alphabet: CtcAlphabet) -> dict[str, list[int]]:
    spellings = {}
    for word in _unigrams(path):
        with suppress(InputError):  # the model could never write it
            if word not in _MARKERS and len(words_of(word)) == 1:
                alphabet.check_target(word)
                spellings[word] = alphabet.encode(word)
    if not spellings:
        raise InputError(f"{path} lists no word that the model can spell; give a word n-gram model in ARPA format")
    return spellings


def _unigrams(path: Path) -> list[str]:
    try:
        with path.open(encoding="utf-8") as file:
            lines = dropwhile(lambda line: line.strip() != "\\1-grams:", file)
            section = takewhile(lambda line: not re.match(r"\\(2-grams|end)", line), lines)
            return [cells[1] for cells in map(str.split, section) if len(cells) > 1]
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; give an unpacked ARPA file, not a binary one") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
