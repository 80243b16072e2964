"""The settings that describe a DeepSpeech2."""

from dataclasses import dataclass
from typing import Literal

from mishear.core.errors import Bounded, bounded
from mishear.models.alphabet import ENGLISH_LABELS


@dataclass(frozen=True)
class Architecture(Bounded, prefix="network."):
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

    conv_channels: int = bounded(32, at_least=1)
    rnn_type: Literal["lstm", "gru", "rnn"] = "lstm"
    rnn_layers: int = bounded(5, at_least=1)
    hidden_size: int = bounded(1024, at_least=1)
    bidirectional: bool = True
    lookahead: int = bounded(20, at_least=1)
    magnitude_gain: float = bounded(1.0, above=0)
    labels: str = ENGLISH_LABELS
