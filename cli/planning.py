"""The attack flags of `evaluate` and `attack`, and the plan that they describe."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import fields

import jsonargparse
from jsonargparse import Namespace

from mishear.attacks.controls import controls_for
from mishear.attacks.settings import THESIS_EPS, AttackSettings
from mishear.attacks.threats import THREATS
from mishear.cli.parsing import add_attack_options
from mishear.cli.systems import add_survival_option, channels_to_survive
from mishear.cli.text_rule import add_normalizer_option
from mishear.core.batch import Batch
from mishear.core.errors import check_number
from mishear.datamodules.screening import TextCheck
from mishear.datamodules.speech import SpeechSet, spread
from mishear.defenses.catalog import CHANNELS
from mishear.lightning_modules.robustness_evaluation import Plan
from mishear.models.pipeline import Pipeline

_CHECKED_SHARE, _MOST_CHECKED, _FEWEST_IN_A_BATCH = 0.1, 32, 4


def add_planning_options(parser: jsonargparse.ArgumentParser, budgets: str, checks: str) -> None:
    """`budgets` and `checks` say what the command does where those are unset."""
    add = parser.add_argument
    add("--eps", type=float, nargs="+", help=f"Budgets; 0 is clean. {budgets} if unset.")
    add_attack_options(parser, f"auto, or for a chain adam, which with --eps {THESIS_EPS} is the thesis's PGD")
    add("--restarts", type=int, default=1, help="Runs from different random starts; the worst transcript counts.")
    add("--target", type=str, nargs="+", help='A text for every stream, or one for each speaker; "" is silence.')
    add("--objective", type=str | None, help="untargeted or silence; for a chain also same-words or separation.")
    add("--penalty", type=str, default=AttackSettings.penalty, help="l2 or stpr, for the objective separation.")
    add("--penalty_weight", "--penalty-weight", type=float, default=AttackSettings.penalty_weight, help="Its weight.")
    add("--stop_early", "--stop-early", type=bool, default=True, help="End a targeted attack at its first success.")
    add("--enough_snr", "--enough-snr", type=float | None, help="End minimal at a success with this SNR, in dB.")
    add_survival_option(parser)
    add("--through", type=str, nargs="+", help=f"Also optimise through these channels: {', '.join(CHANNELS)}.")
    add("--draws", type=int, default=AttackSettings.draws, help="Draws of a random defence or channel in each step.")
    add_normalizer_option(parser)
    add("--checks", type=int | None, help=f"How many utterances also face the control attacks; {checks} if unset.")


def attack_settings(options: Namespace) -> AttackSettings:
    if options.checks is not None:
        check_number("checks", options.checks, at_least=0)
    channels_to_survive(options)
    return AttackSettings(**{field.name: options[field.name] for field in fields(AttackSettings)})


def settle(options: Namespace, settings: AttackSettings, pipelines: Sequence[Pipeline]) -> AttackSettings:
    """Fill in the defaults, in `options` too, so that config.yaml says what ran."""
    settings = settings.resolved(pipelines, options.eps or ())
    budgets = set(options.eps or settings.default_budgets(pipelines[0]))
    options.eps = sorted(budgets, key=THREATS[str(settings.threat)].severity)
    # An unset step size stays unset, so that it follows --steps and --attack when config.yaml is used again.
    options.attack, options.threat, options.steps = settings.attack, settings.threat, settings.steps
    return settings


def text_checks(options: Namespace, settings: AttackSettings, pipelines: Sequence[Pipeline]) -> list[TextCheck]:
    """An attack must spell its texts; scoring alone need not."""
    return [TextCheck(p.recognizer, settings.objective_for(p).texts_to_say) for p in pipelines if any(options.eps)]


def plan(
    options: Namespace,
    settings: AttackSettings,
    pipeline: Pipeline,
    speech: SpeechSet,
    saved_ids: Sequence[str],
    fitting: Iterable[Batch] | None = None,
) -> Plan:
    attacks = [settings.build(pipeline, eps, options.seed, fitting) for eps in options.eps]
    checked = options.checks
    if checked is None:
        fewest = _FEWEST_IN_A_BATCH if pipeline.gains_from_batches else 1
        checked = min(max(math.ceil(_CHECKED_SHARE * len(speech)), fewest), _MOST_CHECKED)
    controls = controls_for(settings, pipeline, options.eps, options.seed)
    checked_ids = {utterance.id for utterance in spread(speech.utterances, checked)}
    return Plan(attacks, saved_ids, channels_to_survive(options), controls, checked_ids)
