"""What an unset option means for a single recogniser, for a separation chain, and in training."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from mishear.models.pipeline import Pipeline

TRINH_STEPS, TRINH_LEARNING_RATE, TRINH_EPS = 500, 1e-3, 0.2  # of the attack on a chain in Trinh's thesis


class Defaults(NamedTuple):
    """One row of the table below."""

    attack: str
    threat: str | None  # None is the relative ball, on the spectrogram where the model takes one
    objective: str
    fields: Mapping[str, Mapping[str, Any]]  # by attack
    linf_budgets: Mapping[str, tuple[float, ...]] = {}  # by attack, in place of the threat's own sweep


RECOGNIZER = Defaults(
    attack="auto",
    threat=None,
    objective="untargeted",
    fields={"pgd": {"steps": 20, "random_start": True}, "fgsm": {"keep_best": True}},
)
# As in Trinh's thesis. A random start at its budget would bury the speech. One step often overshoots the target, and
# FGSM's best iterate would then be the clean audio.
CHAIN = Defaults(
    attack="adam",
    threat="linf",
    objective="same-words",
    fields={"pgd": {"steps": TRINH_STEPS, "random_start": False}, "fgsm": {"keep_best": False}},
    linf_budgets=dict.fromkeys(("adam", "pgd", "minimal"), (0.0, TRINH_EPS)),
)
TRAINING = Defaults(
    attack="pgd",
    threat=None,
    objective="untargeted",
    fields={"pgd": {"steps": 3, "random_start": True}} | {key: {"steps": 3} for key in ("apgd", "momentum", "adam")},
)


def defaults_for(pipeline: Pipeline) -> Defaults:
    """Return the defaults of an attack on this pipeline, outside training."""
    return RECOGNIZER if pipeline.separator is None else CHAIN
