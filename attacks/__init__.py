"""The attacks, each a class that is called on a batch of tensors."""

from mishear.attacks.attack import Attack as Attack
from mishear.attacks.auto import Auto as Auto
from mishear.attacks.breaking import Breaking as Breaking
from mishear.attacks.gradient_free import Noise as Noise
from mishear.attacks.gradient_free import Square as Square
from mishear.attacks.momentum import Momentum as Momentum
from mishear.attacks.pgd import APGD as APGD
from mishear.attacks.pgd import FGSM as FGSM
from mishear.attacks.pgd import PGD as PGD
from mishear.attacks.pgd import Adam as Adam
from mishear.attacks.quietest import CarliniWagner as CarliniWagner
from mishear.attacks.quietest import Minimal as Minimal
from mishear.attacks.quietest import Qin as Qin
from mishear.attacks.universal import Universal as Universal
