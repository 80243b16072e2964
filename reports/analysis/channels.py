"""What reports call a channel."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mishear.defenses.catalog import ChannelLabel


def channel_label(key: str) -> "ChannelLabel":
    """Return the family and the setting of a key in a row's `survival`."""
    from mishear.defenses.catalog import describe_channel  # loads torch, which a report without channels never needs

    return describe_channel(key)


def channel_name(key: str) -> str:
    """Return words such as "white noise (10 dB SNR)"."""
    label = channel_label(key)
    return f"{label.family} ({label.setting})" if label.setting else label.family


def noise_snr(key: str) -> float | None:
    """Return the SNR in dB of a channel that adds noise, and None for any other."""
    return label.value if (label := channel_label(key)).axis.startswith("SNR") else None
