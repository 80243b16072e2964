"""Randomly initialised models, with tokenizers made from the bundled sentences."""

import json
import string
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

_TINY_ENCODER = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
_SMALL_ENCODER = {"hidden_size": 256, "num_hidden_layers": 4, "num_attention_heads": 4, "intermediate_size": 1024}
_WHISPER_TINY = {"layers": 4, "attention_heads": 6, "ffn_dim": 1536}
_WHISPER_TOKENS = 51865
_WHISPER_MARKS = ("endoftext", "startoftranscript", "en", "translate", "transcribe", "startofprev", "notimestamps")
# The random Whisper writes no numerals, since reading them needs packages that a cluster may lack.
_NUMERAL_SIGNS = string.digits + "%&$"
_DIGITS_AS_LETTERS = str.maketrans(string.digits, string.ascii_uppercase[:10])


def wav2vec2(folder: Path, texts: Sequence[str], is_tiny: bool) -> list[Any]:
    """The defaults of its config are wav2vec2-base."""
    tokens = ["<pad>", "<s>", "</s>", "<unk>", "|", *string.ascii_uppercase, "'"]
    (vocabulary := folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    size: dict[str, Any] = _TINY_ENCODER | {"conv_dim": (8,) * 7} if is_tiny else {}
    model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(vocab_size=len(tokens), **size))
    return [model, transformers.Wav2Vec2CTCTokenizer(str(vocabulary)), transformers.Wav2Vec2FeatureExtractor()]


def whisper(folder: Path, texts: Sequence[str], is_tiny: bool) -> list[Any]:
    """Whisper-tiny, whose vocabulary is filled up to the real one's size. The tiny one has a window of 8 s."""
    pieces = tokenizers.ByteLevelBPETokenizer()
    pieces.train_from_iterator([f" {text.capitalize()}." for text in texts], show_progress=False)
    learned = json.loads(pieces.to_str())["model"]
    seconds, vocabulary = 8 if is_tiny else 30, learned["vocab"]
    timestamps = 50 * seconds + 1
    words = len(vocabulary) if is_tiny else _WHISPER_TOKENS - timestamps - len(_WHISPER_MARKS)
    vocabulary |= {f"\u0120w{index}".translate(_DIGITS_AS_LETTERS): index for index in range(len(vocabulary), words)}
    marks = {name: index for index, name in enumerate(_WHISPER_MARKS, start=words)}
    vocabulary |= {f"<|{name}|>": index for name, index in marks.items()}
    tokenizer = transformers.WhisperTokenizer(vocabulary, list(map(tuple, learned["merges"])))
    tokenizer.add_tokens([f"<|{name}|>" for name in marks], special_tokens=True)

    shared: dict[str, Any] = {f"{name}_token_id": marks["endoftext"] for name in ("bos", "eos", "pad")}
    shared |= {"decoder_start_token_id": marks["startoftranscript"], "begin_suppress_tokens": [marks["endoftext"]]}
    parts = {"layers": 1, "attention_heads": 2, "ffn_dim": 16} if is_tiny else _WHISPER_TINY
    size: dict[str, Any] = {f"{side}_{part}": parts[part] for side in ("encoder", "decoder") for part in parts}
    size |= {"d_model": 16 if is_tiny else 384, "max_source_positions": 50 * seconds}
    size["init_std"] = size["d_model"] ** -0.5  # with the library's small weights, the loss hardly depends on the audio
    config = transformers.WhisperConfig(vocab_size=len(vocabulary) + timestamps, **size, **shared)
    model = transformers.WhisperForConditionalGeneration(config)
    model.generation_config = transformers.GenerationConfig(
        is_multilingual=True,
        lang_to_id={"<|en|>": marks["en"]},
        task_to_id={task: marks[task] for task in ("translate", "transcribe")},
        no_timestamps_token_id=marks["notimestamps"],
        suppress_tokens=[*map(vocabulary.get, _NUMERAL_SIGNS), *list(marks.values())[1:]],
        **shared,
    )
    return [model, tokenizer, transformers.WhisperFeatureExtractor(chunk_length=seconds)]


def parakeet_ctc(folder: Path, texts: Sequence[str], is_tiny: bool) -> list[Any]:
    tokenizer = parakeet_tokenizer(texts)
    config = transformers.ParakeetCTCConfig(vocab_size=len(tokenizer), **_parakeet_settings(tokenizer, is_tiny))
    return [_keeping_its_level(transformers.ParakeetForCTC(config)), tokenizer, transformers.ParakeetFeatureExtractor()]


def parakeet_tdt(folder: Path, texts: Sequence[str], is_tiny: bool) -> list[Any]:
    blank = len(tokenizer := parakeet_tokenizer(texts))
    settings = _parakeet_settings(tokenizer, is_tiny)
    settings["decoder_hidden_size"] = 16 if is_tiny else 256
    model = transformers.ParakeetForTDT(
        transformers.ParakeetTDTConfig(vocab_size=blank + 1, blank_token_id=blank, **settings)
    )
    model.joint.head.bias.data[blank + 1] = -9  # the skip of 0 frames, at which the library's decoding can loop
    model.generation_config.decoder_start_token_id = blank
    model.generation_config.suppress_tokens = list(range(blank + 1, model.joint.head.out_features))
    return [_keeping_its_level(model), tokenizer, transformers.ParakeetFeatureExtractor()]


def parakeet_tokenizer(texts: Sequence[str]) -> Any:
    pieces = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    pieces.pre_tokenizer, pieces.decoder = tokenizers.pre_tokenizers.Metaspace(), tokenizers.decoders.Metaspace()
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=80, special_tokens=["<unk>"], show_progress=False)
    pieces.train_from_iterator([text.lower() for text in texts], trainer)
    return transformers.ParakeetTokenizer(tokenizer_object=pieces, unk_token="<unk>", pad_token="<pad>")


def _keeping_its_level(parakeet: Any) -> Any:
    """With the library's small weights the subsampling gives almost 0, and the gradient there overflows float16."""
    for weight in parakeet.encoder.subsampling.parameters():
        if weight.dim() > 1:
            torch.nn.init.kaiming_normal_(weight)
    return parakeet


def _parakeet_settings(tokenizer: Any, is_tiny: bool) -> dict[str, Any]:
    encoder = _TINY_ENCODER | {"subsampling_conv_channels": 4} if is_tiny else _SMALL_ENCODER
    return {"pad_token_id": tokenizer.pad_token_id, "encoder_config": dict(encoder)}


# Each returns the parts of a `from_pretrained` folder.
BUILDERS: dict[str, Callable[[Path, Sequence[str], bool], list[Any]]] = {
    "wav2vec2": wav2vec2,
    "whisper": whisper,
    "parakeet-ctc": parakeet_ctc,
    "parakeet-tdt": parakeet_tdt,
}
