"""Folders with a tiny random model of each Hugging Face family."""

import copy
import io
import json
import string

import sentencepiece
import transformers

from mishear.gpu_check.random_models import parakeet_tokenizer

_ENCODER = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
_PARTS = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
_ENCODER_DECODER = {f"{side}_{part}": value for side in ("encoder", "decoder") for part, value in _PARTS.items()}


def save_ctc(family, folder, head="ForCTC"):
    tokens = ["|", *string.ascii_lowercase, "'", "<unk>", "<s>", "</s>", "<pad>"]
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json")).save_pretrained(folder)
    on_banks = family == "Wav2Vec2Bert"
    size = _ENCODER | ({} if on_banks else {"conv_dim": (8,) * 7})
    config = getattr(transformers, f"{family}Config")(vocab_size=len(tokens), pad_token_id=len(tokens) - 1, **size)
    getattr(transformers, family + head)(config).save_pretrained(folder)
    extractor = transformers.SeamlessM4TFeatureExtractor if on_banks else transformers.Wav2Vec2FeatureExtractor
    extractor().save_pretrained(folder)


def save_parakeet(folder, texts):
    tokenizer = parakeet_tokenizer(texts)
    encoder = _ENCODER | {"subsampling_conv_channels": 4, "initializer_range": 0.3}
    config = transformers.ParakeetCTCConfig(
        vocab_size=len(tokenizer), pad_token_id=tokenizer.pad_token_id, encoder_config=encoder
    )
    for part in transformers.ParakeetForCTC(config), tokenizer, transformers.ParakeetFeatureExtractor():
        part.save_pretrained(folder)


def save_transducer(kind, folder, texts):
    tokenizer = parakeet_tokenizer(texts)
    config = getattr(transformers, f"Parakeet{kind}Config")(
        vocab_size=len(tokenizer) + 1,
        blank_token_id=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        decoder_hidden_size=16,
        initializer_range=0.3,
        encoder_config=_ENCODER | {"subsampling_conv_channels": 4, "initializer_range": 0.3},
    )
    model = getattr(transformers, f"ParakeetFor{kind}")(config)
    model.joint.head.bias.data[config.blank_token_id] = 3  # or it would hardly ever write a blank
    model.joint.head.bias.data[config.vocab_size :][:1] = -9  # TDT's skip of 0, at which the library can loop
    model.generation_config.decoder_start_token_id = config.blank_token_id
    model.generation_config.suppress_tokens = list(range(config.vocab_size, model.joint.head.out_features)) or None
    for part in model, tokenizer, transformers.ParakeetFeatureExtractor():
        part.save_pretrained(folder)


def save_speech2text(folder, texts):
    model = io.BytesIO()
    lines = iter(text.lower() for text in texts)
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=lines, model_writer=model, vocab_size=60, minloglevel=2)
    (folder / "pieces.model").write_bytes(model.getvalue())
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).id_to_piece(list(range(3, 60)))
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *pieces]
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    transformers.Speech2TextTokenizer(str(folder / "vocab.json"), str(folder / "pieces.model")).save_pretrained(folder)
    config = transformers.Speech2TextConfig(
        vocab_size=len(tokens), d_model=16, conv_channels=16, init_std=0.5, **_ENCODER_DECODER
    )
    transformers.Speech2TextForConditionalGeneration(config).save_pretrained(folder)
    transformers.Speech2TextFeatureExtractor().save_pretrained(folder)


def save_whisper(folder, real, **sizes):
    """With the tokenizer and the decoding of the recogniser `real`, and a window of 4 s."""
    config = copy.deepcopy(real.model.config)
    config.update(_ENCODER_DECODER | {"d_model": 16, "max_source_positions": 200} | sizes)
    model = transformers.WhisperForConditionalGeneration(config)
    model.generation_config = copy.deepcopy(real.model.generation_config)
    for part in model, real.tokenizer, transformers.WhisperFeatureExtractor(chunk_length=4):
        part.save_pretrained(folder)
