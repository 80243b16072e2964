"""How a model that has trained writes its weights, and reads them back."""

from pathlib import Path

from torch import nn

from mishear.core.signatures import Signatures
from mishear.models.provenance import known_audio


class Saveable(nn.Module):
    """The base of recognisers and separators. A class with a format of its own overrides both methods."""

    def save(self, path: Path | str, training_audio: Signatures | None = None) -> None:
        """Write the weights as `path`, with the recordings that they trained on: by default, those that it knows."""
        from mishear.models.model_file import save_model  # which imports the subclasses

        save_model(self, Path(path), training_audio or known_audio(self))

    def restore(self, path: Path | str) -> None:
        """Take the weights that `save` wrote as `path`, in place."""
        from mishear.models.model_file import restore_model

        restore_model(self, Path(path))
