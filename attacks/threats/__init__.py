"""What the attacker may change."""

from mishear.attacks.threats.base import Threat
from mishear.attacks.threats.prefix import Prefix
from mishear.attacks.threats.relative import RelativeAsPrinted, RelativeAudio, RelativeSpectrogram
from mishear.attacks.threats.samples import Linf, Snr, Unbounded

THREATS: dict[str, type[Threat]] = {
    threat.name: threat
    for threat in (RelativeSpectrogram, RelativeAudio, RelativeAsPrinted, Linf, Snr, Unbounded, Prefix)
}
