"""The settings that describe a DeepSpeech2."""

from dataclasses import dataclass
from typing import Literal

from mishear.core.errors import check_number
from mishear.models.alphabet import ENGLISH_LABELS


@dataclass(frozen=True)
class Architecture:
    """The network to build when training starts from scratch.

    Args:
        conv_channels: Channels of both convolutions.
        rnn_type: The recurrent cell.
        rnn_layers: Number of recurrent layers.
        hidden_size: Units per layer and direction.
        bidirectional: Run in both directions and sum them.
        lookahead: Frames that a unidirectional network sees at once, the present one included.
        magnitude_gain: Factor on the spectrogram before log(1 + x). Quiet corpora learn faster with a large one.
        labels: The output characters; "_" is the CTC blank.
    """

    conv_channels: int = 32
    rnn_type: Literal["lstm", "gru", "rnn"] = "lstm"
    rnn_layers: int = 5
    hidden_size: int = 1024
    bidirectional: bool = True
    lookahead: int = 20
    magnitude_gain: float = 1.0
    labels: str = ENGLISH_LABELS

    def __post_init__(self) -> None:
        for name in ("conv_channels", "rnn_layers", "hidden_size", "lookahead"):
            check_number(f"network.{name}", getattr(self, name), at_least=1)
        check_number("network.magnitude_gain", self.magnitude_gain, above=0)
