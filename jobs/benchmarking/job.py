"""`benchmark`: a suite's evaluations, one after the other, and the leaderboard of its models."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from mishear.attacks import Universal
from mishear.core.errors import InputError, choose
from mishear.datamodules import LoaderConfig, SpeechDataModule
from mishear.datamodules.catalog import Data
from mishear.datamodules.corpus import Split
from mishear.defenses.catalog import DEFENSES
from mishear.jobs.benchmarking.entries import scorecard_of
from mishear.jobs.benchmarking.forecast import announce_time
from mishear.jobs.benchmarking.suites import STANDARD, SUITES, Options, Suite
from mishear.jobs.evaluation import EvaluateSettings, corpus_to_fit_on, run_evaluation
from mishear.jobs.launching.signals import stoppable
from mishear.jobs.run import started
from mishear.jobs.scoring_run import model_fingerprints
from mishear.jobs.settings import DataSettings, PathName, with_keywords
from mishear.jobs.systems import Models, by_name, left_as_found
from mishear.models import Recognizer
from mishear.models.catalog import as_recognizer
from mishear.models.decoding import language_code
from mishear.reports.leaderboard.board import Leaderboard
from mishear.reports.leaderboard.files import write_leaderboard
from mishear.run_files.facts import update_facts
from mishear.run_files.names import SCORECARD_FILE
from mishear.run_files.roster import SCORED, read_rosters
from mishear.run_files.scorecard import write_scorecard
from mishear.scoring.languages import language_of

_PASSED_ON = ("data", "split", "max_seconds", "defense", "save_audio", "skip_bad", "seed", "loader")
_OF_A_RUN = ("resume", "wandb", "tensorboard", "label")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BenchmarkSettings(DataSettings):
    """The arguments of `benchmark`.

    Args:
        models: Model names, Hugging Face ids or files. In Python also loaded models, or a dict of them by name.
        data: A corpus folder, a manifest or a corpus name. In Python also a sequence of (audio, text).
        suite: The protocol, which fixes the threats, budgets, attacks, decoding and text rule.
        split: The part of a whole corpus to use.
        max_seconds: Leave out longer clips, before the limit applies.
        language: A code such as de. If unset, it is read from the texts.
        defense: NAME or NAME:SETTING, applied in order before every model.
        fit_data: What the suite muting fits its prefix on. If unset, the training split.
        save_audio: Keep every clip, not only the worst and an example.
        loader: A `LoaderConfig`, or a dict of some of its fields.
    """

    command = "benchmark"

    models: Models = field(metadata={"key": "recognizer", "several": True})
    data: Data = field(metadata={"key": "data", "several": False})
    _: KW_ONLY
    suite: str | Suite = field(default=STANDARD.name, metadata={"key": "suite", "names": SUITES})
    split: Split = "test"
    max_seconds: float | None = None
    language: str | None = None
    defense: str | Sequence[str] | None = field(default=None, metadata={"repeats": "+", "names": DEFENSES})
    fit_data: PathName | None = None
    save_audio: bool = False
    loader: LoaderConfig = field(default_factory=LoaderConfig)

    def __post_init__(self) -> None:
        if self.fit_data is not None and not any(map(_is_fitted, self.protocol.parts.values())):
            raise InputError(f"the suite {self.protocol.name} fits nothing, so it takes no --fit_data")

    @property
    def protocol(self) -> Suite:
        """The suite that `suite` names."""
        return self.suite if isinstance(self.suite, Suite) else choose("suite", self.suite, SUITES)

    def parts(self, models: Mapping[str, object], language: str | None) -> dict[str, EvaluateSettings]:
        """Return the suite's evaluations of these models, each in a folder of its own."""
        suite, parts = self.protocol, {}
        shared: dict[str, Any] = {name: getattr(self, name) for name in (*_PASSED_ON, *_OF_A_RUN)}
        shared |= {"recognizer": models, "beam": 1, "normalizer": suite.english_rule if language == "en" else "basic"}
        shared["language"] = language if suite.tells_language or language != "en" else None
        for name, options in suite.parts.items():
            own = {"limit": min(filter(None, [self.limit, options.get("limit")]), default=None)}
            own |= {
                "out": self.folder and self.folder / name,
                "fit_data": self.fit_data if _is_fitted(options) else None,
            }
            parts[name] = EvaluateSettings.of(shared | dict(options) | own)
        return parts


def run_benchmark(settings: BenchmarkSettings) -> Leaderboard:
    """Measure each model by a fixed protocol. The models stay as and where they were.

    It returns a `Leaderboard`, which prints as a table. Without `out`, no file is written.
    """
    # Half precision is no finer than the quietest changes that a suite looks for.
    settings = replace(settings, trainer=replace(settings.trainer, precision=settings.trainer.precision or "32-true"))
    with started(run_benchmark, settings) as run, left_as_found(settings.models):
        suite, folder = run.settings.protocol, run.folder
        settings = replace(run.settings, limit=suite.limit if settings.limit is None else settings.limit)
        models = {name: as_recognizer(own) for name, own in by_name(settings.models).items()}
        data, *_ = (_checked_data(part, models) for part in settings.parts(models, None).values())
        data.keep_to(read_rosters(folder).get(SCORED, ()) if folder else ())
        speech = data.speech(settings.split)
        language = language_code(settings.language) or language_of(speech.texts) or "en"
        parts = settings.parts(models, language)
        systems = next(iter(parts.values())).systems(models)
        fingerprints = model_fingerprints(systems) | {"the suite's version": str(suite.version)}
        final = replace(settings, models=list(models), data=settings.data_name(), suite=suite.name, language=language)
        # Each part has loggers of its own.
        without_loggers = replace(final, wandb=None, tensorboard=False)
        with run.opened(without_loggers, {SCORED: speech}, fingerprints, data.left_out) as (facts, _):
            if run.ranks.is_first:
                with stoppable():
                    announce_time(list(parts.values()), systems, data, run.trainer)
            reports = {}
            for number, (name, part) in enumerate(parts.items(), start=1):
                log.info("Part %d of %d: %s.", number, len(parts), name)
                reports[name] = run_evaluation(part, within=run)
            scorecard = scorecard_of(replace(run, settings=final), suite, speech.roster, systems, reports)
            board = Leaderboard.of([scorecard])
            if folder and run.ranks.is_first:
                write_scorecard(folder / SCORECARD_FILE, scorecard)
                write_leaderboard(board, folder)
                update_facts(folder, facts, is_finished=True)
            run.ranks.wait()
            return board


benchmark = with_keywords(BenchmarkSettings, run_benchmark)


def _is_fitted(options: Options) -> bool:
    return options.get("attack") == Universal.name


def _checked_data(part: EvaluateSettings, models: Mapping[str, Recognizer]) -> SpeechDataModule:
    """What a later part would refuse must be refused now, and not after hours."""
    pipelines = [system.pipeline for system in part.systems(models)]
    selection = {name: getattr(part, name) for name in ("limit", "max_seconds", "skip_bad")}
    checks = part.sweep(pipelines).text_checks(pipelines)
    data = SpeechDataModule(part.data, test_split=part.split, text_checks=checks, **selection)
    data.speech(part.split)
    if part.attack == Universal.name:
        corpus_to_fit_on(part, data.corpus)
    return data
