"""Real models are loaded once, so a test that changes one must change a copy."""

import copy

import pytest
import torch
import transformers

from mishear.datamodules.catalog import open_corpus
from mishear.models.catalog import load_recognizer
from mishear.models.huggingface.whisper import Whisper


@pytest.fixture(scope="session")
def dev(librispeech):
    """Utterances of about 6 s."""
    return sorted(open_corpus(str(librispeech / "dev-clean")).read("test"), key=lambda u: u.path.stat().st_size)


@pytest.fixture(scope="session")
def whisper():
    return load_recognizer("openai/whisper-tiny").requires_grad_(False)


@pytest.fixture(scope="session")
def brief_whisper(whisper):
    """The real weights with a window of 8 s, not 30. It still hears a sentence, in a fraction of the time."""
    model, positions = copy.deepcopy(whisper.model), 400
    encoder = model.get_encoder()
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(encoder.embed_positions.weight[:positions])
    encoder.max_source_positions = model.config.max_source_positions = positions
    return Whisper(model, transformers.WhisperFeatureExtractor(chunk_length=8), whisper.tokenizer).eval()
