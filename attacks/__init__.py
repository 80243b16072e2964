"""The attacks, each a class that is called on a batch of tensors."""

from mishear.attacks.attack import Attack
from mishear.attacks.auto import Auto
from mishear.attacks.gradient_free import Noise, Square
from mishear.attacks.pgd import APGD, FGSM, PGD, Adam
from mishear.attacks.quietest import CarliniWagner, Minimal, Qin
from mishear.attacks.universal import Universal

__all__ = [
    "APGD",
    "FGSM",
    "PGD",
    "Adam",
    "Attack",
    "Auto",
    "CarliniWagner",
    "Minimal",
    "Noise",
    "Qin",
    "Square",
    "Universal",
]
