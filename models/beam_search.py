"""Beam search for CTC models, with an optional word n-gram model, through torchaudio's Flashlight decoder."""

import copy
import re
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

from mishear.core.errors import InputError, check_number
from mishear.core.text import normalize
from mishear.models.ctc import CtcAlphabet, CtcRecognizer
from mishear.models.recognizer import Recognizer

_WIDTH_WITH_LM = 50
_IMPOSSIBLE = -1e4
_LN_10 = 2.302585  # KenLM's scores are base 10, and the model's are natural
_MARKERS = {"<s>", "</s>", "<unk>", "<UNK>"}


@dataclass(frozen=True)
class Decoder:
    """How a CTC model's output becomes text. With neither a beam nor a language model, it is greedy."""

    beam: int | None = None
    lm: str | None = None
    lm_weight: float = 0.5
    word_bonus: float = 1.0

    def __post_init__(self) -> None:
        if self.beam is not None:
            check_number("beam", self.beam, at_least=1, at_most=10_000)
        check_number("lm_weight", self.lm_weight, at_least=0)
        check_number("word_bonus", self.word_bonus)
        if self.lm is None and (self.lm_weight, self.word_bonus) != (Decoder.lm_weight, Decoder.word_bonus):
            raise InputError("--lm_weight and --word_bonus need --lm")

    @property
    def width(self) -> int:
        return self.beam or _WIDTH_WITH_LM

    @property
    def label(self) -> str | None:
        if self.lm is None:
            return None if self.beam is None else f"beam {self.beam}"
        return f"beam {self.width}, {self.lm} at {self.lm_weight:g}, word bonus {self.word_bonus:g}"

    def attach(self, name: str, recognizer: Recognizer) -> Recognizer:
        """A recogniser that shares the weights, and decodes in this way."""
        if self.label is None:
            return recognizer
        if not isinstance(recognizer, CtcRecognizer) or " " not in recognizer.alphabet.labels:
            raise InputError(f"--beam and --lm are for CTC models that write spaces, which {name} is not")
        twin = copy.copy(recognizer)
        twin.decoder = BeamSearch(recognizer.alphabet, self)
        return twin


class BeamSearch:
    def __init__(self, alphabet: CtcAlphabet, settings: Decoder) -> None:
        try:
            from torchaudio.models.decoder import ctc_decoder
        except (ImportError, RuntimeError):
            raise InputError("beam search needs the extra beam: pip install flashlight-text") from None
        self.alphabet, self.space = alphabet, alphabet.labels.index(" ")
        self.lm = None if settings.lm is None else Path(settings.lm).expanduser()
        spellings = {} if self.lm is None else _spellings(self.lm, alphabet)
        self.words = set(map(normalize, spellings))
        # Tokens go by their numbers, so that no label can upset the lexicon's format.
        lines = [" ".join([word, *map(str, [*ids, self.space])]) + "\n" for word, ids in spellings.items()]
        with TemporaryDirectory() as folder:
            (lexicon := Path(folder, "lexicon.txt")).write_text("".join(lines), encoding="utf-8")
            try:
                self._search = ctc_decoder(
                    lexicon=str(lexicon) if spellings else None,
                    tokens=list(map(str, range(len(alphabet.labels)))),
                    lm=self.lm and str(self.lm),
                    beam_size=settings.width,
                    lm_weight=_LN_10 * settings.lm_weight,
                    word_score=settings.word_bonus,
                    log_add=True,
                    blank_token=str(alphabet.blank),
                    sil_token=str(self.space),
                )
            except RuntimeError as error:
                raise InputError(f"cannot read {self.lm}: {str(error).splitlines()[-1]}") from None

    def __call__(self, log_probs: Tensor, lengths: Tensor) -> list[str]:
        # A word counts only once a space follows it, and models write none at the end.
        closing = torch.full((1, log_probs.shape[2]), _IMPOSSIBLE).index_fill(1, torch.tensor(self.space), 0.0)
        texts = []
        for frames, length in zip(log_probs.cpu().nan_to_num(_IMPOSSIBLE), lengths.tolist(), strict=True):
            (found,) = self._search(torch.cat([frames[:length], closing])[None])
            tokens = found[0].tokens.tolist() if found else []
            texts.append(" ".join("".join(self.alphabet.labels[token] for token in tokens).split()))
        return texts

    def check_target(self, text: str) -> None:
        if self.lm is not None and (unknown := [word for word in normalize(text).split() if word not in self.words]):
            raise InputError(f"{self.lm} lacks the word {unknown[0]}, so no audio decodes to the target")


def _spellings(path: Path, alphabet: CtcAlphabet) -> dict[str, list[int]]:
    spellings = {}
    for word in _unigrams(path):
        try:
            if word not in _MARKERS and len(normalize(word).split()) == 1:
                spellings[word] = alphabet.encode(word)
        except InputError:
            continue  # the model could never write it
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
