"""`evaluate`: error rates across models and attack budgets."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import torch

from mishear.attacks import Universal
from mishear.core.errors import InputError
from mishear.core.settings import as_list, part_of
from mishear.datamodules import LoaderConfig, MixtureDataModule, MixtureOptions, SpeechDataModule
from mishear.datamodules.catalog import Data, open_corpus
from mishear.datamodules.corpus import Corpus, Split, check_apart
from mishear.defenses.catalog import CHANNELS, parse_damage
from mishear.defenses.transform import Transform
from mishear.jobs import scoring_run, text_rule
from mishear.jobs.run import Run, started
from mishear.jobs.scoring_settings import SweepSettings
from mishear.jobs.settings import DataSettings, PathName, with_keywords
from mishear.jobs.systems import Models, left_as_found
from mishear.lightning_modules.plan import Sweep
from mishear.models.pipeline import Pipeline, text_rule_for
from mishear.reports.report import Report

_MOST_FITTED = 5000  # utterances; every one is decoded before the run starts


@dataclass(frozen=True)
class EvaluateSettings(SweepSettings, DataSettings):
    """The arguments of `evaluate`.

    Args:
        models: Model names, Hugging Face ids or files. In Python also loaded models, or a dict of them by name.
        data: A corpus folder, a manifest or a corpus name. In Python also a sequence of (audio, text).
        split: The part of a whole corpus to use.
        max_seconds: Leave out longer clips, before the limit applies.
        librispeech: LibriSpeech's folder, for Libri2Mix's transcripts and sources.
        noise: A WHAM! folder or any folder of noise, to add to mixtures.
        noise_snr: Its SNR in dB, where no recipe sets it.
        mix_rate: 8000 for Libri2Mix's 8 kHz version; 16000 if unset.
        fit_data: What universal is fitted on. If unset, the training split.
        damage: Score the clean audio after each setting of these channels: NAME for its own sweep, or NAME:30,20,10.
            background and impulse end in @PATH. With none named, all the others.
        save_audio: Keep every clip in the run's folder, not only the worst and an example.
        loader: A `LoaderConfig`, or a dict of some of its fields.
    """

    command = "evaluate"

    models: Models = field(metadata={"key": "recognizer", "several": True})
    data: Data = field(metadata={"key": "data", "several": False})
    _: KW_ONLY
    split: Split = "test"
    max_seconds: float | None = None
    librispeech: PathName | None = None
    noise: PathName | None = None
    noise_snr: float = MixtureOptions.noise_snr
    mix_rate: int | None = None
    fit_data: PathName | None = None
    damage: str | Sequence[str] | None = field(default=None, metadata={"repeats": "*", "names": CHANNELS})
    save_audio: bool = False
    loader: LoaderConfig = field(default_factory=LoaderConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.damages()

    def damages(self) -> list[Transform]:
        """Return the channels after which only the clean audio is scored again."""
        if self.damage is None:
            return []
        return parse_damage(as_list(self.damage), self.seed, for_mixtures=self.separator is not None)

    def sweep(self, pipelines: Sequence[Pipeline]) -> Sweep:
        sweep = super().sweep(pipelines)
        return sweep if self.damage is None or 0 in sweep.budgets else replace(sweep, budgets=[0.0, *sweep.budgets])


def run_evaluation(settings: EvaluateSettings, within: Run[Any] | None = None) -> Report:
    """Attack each model at each budget, and score the 16-bit audio. The models stay as and where they were.

    It returns a `Report`, which prints as tables. Without `out`, no file is written.
    """
    with started(run_evaluation, settings, within) as run, left_as_found(settings.models, settings.separator):
        systems = (settings := run.settings).systems(settings.models)
        pipelines = [system.pipeline for system in systems]
        sweep, corpus = settings.sweep(pipelines), open_corpus(settings.data, part_of(MixtureOptions, settings))
        selection = {"test_split": settings.split, "limit": settings.limit, "text_checks": sweep.text_checks(pipelines)}
        data = _data_module(corpus, settings, pipelines[0], **selection)
        data.list_as_in(run.folder)
        speech = data.speech(settings.split)
        rule = text_rule_for(pipelines, speech.texts, settings.normalizer, settings.language)
        settings = text_rule.settled(settings, pipelines, rule)
        ids = [utterance.id for utterance in speech.utterances]
        saved_ids = () if not run.folder else ids if settings.save_audio else [scoring_run.example_id(data)]
        work = []
        for system in systems:
            own = _with_fitting(sweep, settings, system.pipeline, data, run.trainer.strategy.root_device)
            plan = own.plan(system.pipeline, speech, settings.checks)
            plan = replace(plan, saved_ids=saved_ids, channels=settings.channels(), damages=settings.damages())
            work.append((system, plan))
        names = [system.recognizer for system in systems]
        settings = replace(
            settings.as_run(sweep), models=names, separator=systems[0].separator, data=settings.data_name()
        )
        return scoring_run.score(run, settings, work, data)[0]


evaluate = with_keywords(EvaluateSettings, run_evaluation)


def _data_module(corpus: Corpus, settings: EvaluateSettings, pipeline: Pipeline, **selection: Any) -> SpeechDataModule:
    mixtures, loader = part_of(MixtureOptions, settings), settings.loader
    selection |= {"max_seconds": settings.max_seconds, "skip_bad": settings.skip_bad, "seed": settings.seed}
    if pipeline.separator is not None:
        return MixtureDataModule(corpus, loader, speakers=pipeline.streams, options=mixtures, **selection)
    if mixtures.noise is not None or mixtures.mix_rate is not None:
        raise InputError("--noise and --mix_rate are for mixtures; add a --separator")
    return SpeechDataModule(corpus, loader, **selection)


def corpus_to_fit_on(settings: EvaluateSettings, scored: Corpus) -> Corpus:
    """Return the corpus of a universal attack's fit, or raise InputError if there is none."""
    if settings.fit_data is not None:
        return open_corpus(settings.fit_data, part_of(MixtureOptions, settings))
    if scored.train is None or scored.is_unsplit:
        raise InputError(f"{scored.name} has no training split to fit the perturbation on; give --fit_data")
    return scored


def _with_fitting(
    sweep: Sweep, settings: EvaluateSettings, pipeline: Pipeline, scored: SpeechDataModule, device: torch.device
) -> Sweep:
    """Give a universal attack the batches that it is fitted on."""
    if not isinstance(sweep.attack, Universal) or sweep.attack.fitting is not None:
        if settings.fit_data is not None:
            raise InputError("--fit_data needs --attack universal")
        return sweep
    corpus = corpus_to_fit_on(settings, scored.corpus)
    split: Split = "test" if corpus.is_unsplit or corpus.train is None else "train"
    data = _data_module(corpus, settings, pipeline, limit=_MOST_FITTED, text_checks=scored.text_checks)
    data.loader = scoring_run.loader_for(pipeline, settings.loader, device)
    check_apart(data.speech(split).utterances, scored.speech(settings.split).utterances, "fitted and the scored")
    scored.left_out += [replace(item, reason=f"{item.reason}, in the data to fit on") for item in data.left_out]
    return replace(sweep, attack=replace(sweep.attack, fitting=data.shuffled(split)))
