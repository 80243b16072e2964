"""The options that describe a pipeline, and the pipelines that they describe."""

from collections.abc import Mapping, Sequence
from dataclasses import fields

import jsonargparse
from jsonargparse import Namespace

from mishear.core.errors import InputError
from mishear.defenses.catalog import CHANNELS, DEFENSES, parse_channels, parse_defenses
from mishear.defenses.transform import Transform
from mishear.lightning_modules.measurement import System
from mishear.models.catalog import load_recognizer, load_separator
from mishear.models.decoding import DecoderConfig, language_code
from mishear.models.pipeline import Pipeline
from mishear.models.recognizer import Recognizer

Loaded = Mapping[str, Recognizer]  # models that a Python caller holds, by the name that the options give them


def add_pipeline_options(parser: jsonargparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--defense", type=str, nargs="+", help=f"NAME or NAME:SETTING, applied in order: {', '.join(DEFENSES)}.")
    add("--language", type=str | None, help="A code such as de, for decoding, the loss and the text rule.")
    add("--beam", type=int | None, help="The beam's width; 1 is greedy. If unset, the model's own, or 50 with --lm.")
    add("--lm", type=str | None, help="A word n-gram model in ARPA format, for the beam.")
    add(
        "--lm_weight",
        "--lm-weight",
        type=float,
        default=DecoderConfig.lm_weight,
        help="The weight of its log-probability.",
    )
    add(
        "--word_bonus",
        "--word-bonus",
        type=float,
        default=DecoderConfig.word_bonus,
        help="Added for each of its words.",
    )


def add_survival_option(parser: jsonargparse.ArgumentParser) -> None:
    channels = f"{', '.join(CHANNELS)}, each with an optional :SETTING"
    parser.add_argument("--survive", type=str, nargs="*", help=f"Score again after {channels}; all if none is named.")


def channels_to_survive(options: Namespace) -> list[Transform]:
    named = list(CHANNELS) if options.survive == [] else options.survive or []
    return parse_channels([*named, *(options.get("through") or ())], options.seed)


def load_systems(
    options: Namespace, recognizers: Sequence[str], separators: Mapping[str, int | None], loaded: Loaded | None = None
) -> list[System]:
    """Every recogniser behind every separator, or alone if there is none. A rate of None is the file's own."""
    if not recognizers:
        raise InputError("recognizer lists no model")
    defenses = parse_defenses(options.defense, options.seed)
    decoder = DecoderConfig(**{field.name: options[field.name] for field in fields(DecoderConfig)})
    fronts = {name: load_separator(name, rate) for name, rate in separators.items()}
    options.language = language_code(options.language)
    models = {name: (loaded or {}).get(name) or load_recognizer(name) for name in recognizers}
    backs = {name: decoder.attach(name, model, options.language) for name, model in models.items()}
    names: list[str | None] = [*fronts] or [None]
    return [
        System(back, front, Pipeline(backs[back], fronts.get(front or ""), defenses), decoder.label(backs[back]))
        for front in names
        for back in backs
    ]


def one_separator(options: Namespace) -> dict[str, int | None]:
    if options.separator is None and options.separator_rate is not None:
        raise InputError("--separator_rate is for mixtures; add a --separator")
    return {} if options.separator is None else {options.separator: options.separator_rate}
