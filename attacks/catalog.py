"""The attacks by the names that `--attack` takes."""

from mishear.attacks import APGD, FGSM, PGD, Adam, Attack, Auto, CarliniWagner, Minimal, Noise, Qin, Square, Universal

ATTACKS: dict[str, type[Attack]] = {
    kind.name: kind for kind in (Auto, PGD, FGSM, APGD, Adam, CarliniWagner, Qin, Minimal, Noise, Square, Universal)
}
