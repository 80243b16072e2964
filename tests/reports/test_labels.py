"""What a report calls models and runs."""

import pytest

from mishear.reports.labels import short_labels


@pytest.mark.parametrize(
    "labels",
    [
        {"openai/whisper-tiny": "whisper-tiny", "nvidia/parakeet-ctc-0.6b": "parakeet-ctc-0.6b", "ds2-an4": "ds2-an4"},
        {"/my runs/hard/model.safetensors": "hard", "v2.pth": "v2", "~/tuned/": "tuned", "with / without": None},
        {"a/x/train/model.safetensors": "x/train", "a/y/train/model.safetensors": "y/train"},
        {"openai/whisper-tiny": None, "whisper-tiny": None},
        {"hard/model.safetensors": None, "hard/last.ckpt": None, "./model.safetensors": None},
    ],
)
def test_labels_are_short_and_tell_the_models_apart(labels):
    assert short_labels([*labels] * 2) == [label or name for name, label in labels.items()] * 2
