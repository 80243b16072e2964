"""The attacks by the names that `--attack` takes."""

from mishear.attacks import APGD, FGSM, PGD, Adam, Attack, Auto, Breaking, Momentum, Noise, Square, Universal
from mishear.attacks.quietest import CarliniWagner, Minimal, Qin

_KINDS = Auto, PGD, FGSM, APGD, Momentum, Adam, CarliniWagner, Qin, Minimal, Breaking, Noise, Square, Universal
ATTACKS: dict[str, type[Attack]] = {kind.name: kind for kind in _KINDS}
