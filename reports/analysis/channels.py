"""What reports call a channel."""


def channel_name(key: str) -> str:
    return key


def noise_snr(key: str) -> float | None:
    return float(key[6:]) if key.startswith("noise:") else None
