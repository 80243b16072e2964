"""What reports need to know of the threats and attacks. A run may name one that is not installed here."""

from mishear.attacks.recipes import ATTACKS
from mishear.attacks.threats import THREATS
from mishear.reports.run import Traits

TRAITS = Traits(
    holds_silence=lambda threat, eps: threat in THREATS and THREATS[threat].holds_silence(eps),
    takes_gradient=lambda attack: attack not in ATTACKS or ATTACKS[attack].takes_gradient,
)
