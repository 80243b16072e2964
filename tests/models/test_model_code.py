"""No kind of model file runs code when it is loaded. test_model_files.py has deepspeech.pytorch's."""

import json
import os

import pytest
import torch
import transformers

from mishear.core.errors import InputError
from mishear.models.catalog import load_recognizer, load_separator


@pytest.fixture
def mark(tmp_path):
    return tmp_path / "ran"


@pytest.fixture
def payload(mark):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(mark),)

    return Payload()


@pytest.fixture
def folder(tmp_path, mark):
    """A tiny wav2vec2, beside a module that leaves the mark when it is imported."""
    (folder := tmp_path / "model").mkdir()
    (folder / "own.py").write_text(f"import os\nos.mkdir({str(mark)!r})\n")
    (folder / "vocab.json").write_text(json.dumps({"<pad>": 0, "|": 1, "A": 2, "<unk>": 3, "<s>": 4, "</s>": 5}))
    size = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    for part in (
        transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(vocab_size=6, conv_dim=(8,) * 7, **size)),
        transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json")),
        transformers.Wav2Vec2FeatureExtractor(),
    ):
        part.save_pretrained(folder)
    return folder


def update(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def test_an_asteroid_file_runs_no_code(asteroid_file, payload, mark, tmp_path):
    with torch.serialization.safe_globals([torch.torch_version.TorchVersion]):
        content = torch.load(asteroid_file, weights_only=True)
    torch.save(content | {"extra": payload}, tmp_path / "model.bin")
    assert load_separator(str(tmp_path / "model.bin")).streams == 2
    assert not mark.exists()


def test_the_code_in_a_hugging_face_folder_is_not_imported(folder, mark, refused, utterances):
    update(folder / "config.json", auto_map={"AutoConfig": "own.Config", "AutoModelForCTC": "own.Model"})
    update(folder / "preprocessor_config.json", auto_map={"AutoFeatureExtractor": "own.Extractor"})
    update(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": ["own.Tokenizer", None]})
    assert type(load_recognizer(str(folder)).model) is transformers.Wav2Vec2ForCTC
    update(folder / "config.json", model_type="own")
    assert "cannot load" in refused("transcribe", utterances[0].path, "--recognizer", folder)
    assert not mark.exists()


def test_pickled_hugging_face_weights_run_no_code(folder, payload, mark):
    (folder / "model.safetensors").unlink()
    torch.save({"lm_head.weight": payload}, folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="mkdir"):
        load_recognizer(str(folder))
    assert not mark.exists()
