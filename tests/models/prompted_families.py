"""A tiny random model and a processor for each class of encoder-decoder and speech language model.

Special tokens, prompts and extractors are laid out as in the published checkpoints. Nothing here uses mishear.
"""

import string

import tokenizers
import torch
import transformers

_SIZE = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
_CONFORMER = _SIZE | {"subsampling_conv_channels": 4, "num_mel_bins": 128, "initializer_range": 0.3}
_PARTS = {"layers": 1, "attention_heads": 2, "ffn_dim": 32, "layerdrop": 0.0}
_SIDES = {f"{side}_{part}": value for side in ("encoder", "decoder") for part, value in _PARTS.items()}
_WAV2VEC2 = {"conv_dim": (8,) * 7, "num_conv_pos_embeddings": 16}
_NEMO_TAGS = "startofcontext startoftranscript emo:undefined en de pnc noitn notimestamp nodiarize"
_NEMO_SPECIALS = [f"<|{name}|>" for name in _NEMO_TAGS.split()]
_CANARY_TEMPLATE = (
    "{% set asked = messages[0].content[1] %}<|startofcontext|><|startoftranscript|>"
    "<|{{ asked.source_language }}|><|{{ asked.target_language }}|><|pnc|>"
)
_QWEN_TEMPLATE = (
    "<|im_start|>system\n<|im_end|>\n<|im_start|>user\n<|audio_start|><|audio_pad|><|audio_end|><|im_end|>\n"
    "<|im_start|>assistant\n{{ messages[-1].content[0].text }}<|im_end|>\n"
)


def _tokenizer(texts, specials=(), opening="", **named):
    """Pieces of words, in which <unk>, <s>, </s> and <pad> are 0 to 3."""
    pieces = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    pieces.pre_tokenizer, pieces.decoder = tokenizers.pre_tokenizers.Metaspace(), tokenizers.decoders.Metaspace()
    specials = ["<unk>", "<s>", "</s>", "<pad>", *specials]
    letters = list(string.ascii_letters + ".,")
    trainer = tokenizers.trainers.BpeTrainer(special_tokens=specials, initial_alphabet=letters, show_progress=False)
    pieces.train_from_iterator(texts, trainer)
    if opening:
        known = [(opening, specials.index(opening))]
        pieces.post_processor = tokenizers.processors.TemplateProcessing(f"{opening} $A", special_tokens=known)
    return transformers.TokenizersBackend(tokenizer_object=pieces, **named)


def _named_tokenizer(texts, specials=(), opening=""):
    return _tokenizer(texts, specials, opening, unk_token="<unk>", eos_token="</s>", pad_token="<pad>")


def _ids(tokenizer, start):
    start = tokenizer.convert_tokens_to_ids(start)
    return {"vocab_size": len(tokenizer), "decoder_start_token_id": start, "eos_token_id": 2, "pad_token_id": 3}


def _waveform_extractor():
    return transformers.Wav2Vec2FeatureExtractor(do_normalize=False, return_attention_mask=True)


def moonshine(texts):
    tokenizer = _tokenizer(texts, opening="<s>")  # which names none of its special tokens
    sizes = {f"{side}_{name}": _SIZE[name] for side in ("encoder", "decoder") for name in _SIZE if "num" in name}
    config = transformers.MoonshineConfig(
        hidden_size=16, intermediate_size=32, max_position_embeddings=194, **sizes, **_ids(tokenizer, "<s>")
    )
    return config, transformers.Wav2Vec2Processor(_waveform_extractor(), tokenizer)


def moonshine_streaming(texts):
    tokenizer, size = _named_tokenizer(texts, opening="<s>"), _SIZE | {"num_key_value_heads": 2}
    config = transformers.MoonshineStreamingConfig(encoder_config=size, **size, **_ids(tokenizer, "<s>"))
    return config, transformers.MoonshineStreamingProcessor(_waveform_extractor(), tokenizer)


def cohere(texts):
    tokenizer = _named_tokenizer(texts, _NEMO_SPECIALS)
    config = transformers.CohereAsrConfig(encoder_config=dict(_CONFORMER), **_SIZE, **_ids(tokenizer, "\u2581"))
    return config, transformers.CohereAsrProcessor(transformers.CohereAsrFeatureExtractor(), tokenizer)


def canary(texts):
    tokenizer = _named_tokenizer(texts, _NEMO_SPECIALS)
    decoder = _SIZE | {"vocab_size": len(tokenizer), "num_key_value_heads": 2, "head_dim": 16}
    config = transformers.CanaryConfig(
        encoder_config=dict(_CONFORMER), decoder_config=decoder, **_ids(tokenizer, "<|startofcontext|>")
    )
    extractor = transformers.ParakeetFeatureExtractor(feature_size=128)
    return config, transformers.CanaryProcessor(extractor, tokenizer, _CANARY_TEMPLATE)


def wav2vec2_with_bart(texts):
    tokenizer = _named_tokenizer(texts, opening="<s>")
    config = transformers.SpeechEncoderDecoderConfig.from_encoder_decoder_configs(
        transformers.Wav2Vec2Config(**_SIZE, **_WAV2VEC2),
        transformers.BartConfig(d_model=32, vocab_size=len(tokenizer), forced_eos_token_id=None, **_SIDES),
        **_ids(tokenizer, "</s>"),
    )
    return config, transformers.Wav2Vec2Processor(_waveform_extractor(), tokenizer)


def speecht5(texts):
    tokenizer = _named_tokenizer(texts)
    config = transformers.SpeechT5Config(hidden_size=32, **_SIDES, **_WAV2VEC2, **_ids(tokenizer, "</s>"))
    return config, transformers.SpeechT5Processor(transformers.SpeechT5FeatureExtractor(), tokenizer)


def seamless(texts):
    tokenizer = _named_tokenizer(texts, ["__eng__", "__fra__"], opening="__fra__")
    encoder = {f"speech_encoder_{name}": 2 for name in ("layers", "attention_heads", "intermediate_size")}
    config = transformers.SeamlessM4Tv2Config(hidden_size=32, **encoder, **_SIDES, **_ids(tokenizer, "</s>"))
    return config, transformers.SeamlessM4TProcessor(transformers.SeamlessM4TFeatureExtractor(), tokenizer)


def qwen3(texts):
    pieces, as_bytes = tokenizers.Tokenizer(tokenizers.models.BPE()), tokenizers.pre_tokenizers.ByteLevel
    pieces.pre_tokenizer, pieces.decoder = as_bytes(add_prefix_space=False), tokenizers.decoders.ByteLevel()
    specials = ["<|endoftext|>", "<|im_end|>", "<|im_start|>"]
    trainer = tokenizers.trainers.BpeTrainer(
        special_tokens=specials, initial_alphabet=as_bytes.alphabet(), show_progress=False
    )
    pieces.train_from_iterator([*texts, "language English German"], trainer)
    audio = {"audio_token": "<|audio_pad|>", "audio_bos_token": "<|audio_start|>", "audio_eos_token": "<|audio_end|>"}
    tokenizer = transformers.TokenizersBackend(
        tokenizer_object=pieces, pad_token=specials[0], eos_token=specials[1], extra_special_tokens=audio
    )
    tokenizer.add_tokens("<asr_text>")
    encoder = {name: value for name, value in _SIDES.items() if name.startswith("encoder") and "drop" not in name}
    config = transformers.Qwen3ASRConfig(
        audio_config=encoder | {"d_model": 32, "output_dim": 32, "downsample_hidden_size": 4},
        text_config=_SIZE | {"vocab_size": len(tokenizer), "num_key_value_heads": 2, "head_dim": 16},
        audio_token_id=tokenizer.audio_token_id,
        eos_token_id=[0, 1],
        pad_token_id=1,
    )
    return config, transformers.Qwen3ASRProcessor(transformers.Qwen3ASRFeatureExtractor(), tokenizer, _QWEN_TEMPLATE)


FAMILIES = [moonshine, moonshine_streaming, cohere, canary, wav2vec2_with_bart, speecht5, seamless, qwen3]


class Plain:
    """A family's model, used as the documentation of `transformers` uses it."""

    def __init__(self, family, texts):
        torch.manual_seed(0)
        self.family, (config, self.processor) = family, family(texts)
        self.model = transformers.AutoModelForSpeechSeq2Seq.from_config(config).eval()
        if family is seamless:
            codes = {"text_decoder_lang_to_code_id": {"eng": 4, "fra": 5}, "_from_model_config": False}
            vars(self.model.generation_config).update(codes)

    def inputs(self, clip, language=None):
        if self.family is qwen3:
            return self.processor.apply_transcription_request(clip.numpy(), language=language)
        if self.family is canary:
            return self.processor.apply_transcription_request(clip.numpy(), source_language=language or "en")
        options = {"language": language or "en"} if self.family is cohere else {}
        inputs = self.processor(audio=clip.numpy(), sampling_rate=16000, return_tensors="pt", **options)
        inputs.pop("audio_chunk_index", None)
        return inputs

    def text(self, clip, language=None, **options):
        inputs = self.inputs(clip, language) | ({"tgt_lang": "eng"} if self.family is seamless else {})
        (tokens,) = self.model.generate(**inputs, **options)
        if self.family is qwen3:
            return self.processor.decode(tokens[inputs["input_ids"].shape[1] :], return_format="transcription_only")
        return self.processor.decode(tokens, skip_special_tokens=True).strip()

    def loss(self, inputs, text):
        """The library's own, summed over the text and its end."""
        tokens = self.processor.tokenizer.encode(text, add_special_tokens=False)
        if self.family is qwen3:
            read = torch.tensor([[*inputs["input_ids"][0], *tokens, 1]])
            inputs = {**inputs, "input_ids": read, "attention_mask": torch.ones_like(read)}
            labels = read.clone()
        else:
            opening = {wav2vec2_with_bart: [1], seamless: [4]}.get(self.family, [])
            prompt = inputs.get("decoder_input_ids", [[self.model.config.decoder_start_token_id, *opening]])[0]
            inputs = {**inputs, "decoder_input_ids": torch.tensor([[*prompt, *tokens]])}
            labels = torch.tensor([[*prompt[1:], *tokens, 2]])
        labels[:, : -len(tokens) - 1] = -100
        return self.model(**inputs, labels=labels).loss * (len(tokens) + 1)

    def learn(self, lessons, steps):
        """Make it write a text for each of some inputs, so that it ends its texts and is sure of them."""
        optimizer = torch.optim.Adam(self.model.parameters(), 0.01, betas=(0.8, 0.9))
        for _ in range(steps):
            optimizer.zero_grad()
            sum(self.loss(inputs, text) for inputs, text in lessons).backward()
            optimizer.step()

    def save(self, folder):
        for part in self.model, self.processor:
            part.save_pretrained(folder)
        return folder
