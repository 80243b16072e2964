"""What `evaluate`, `attack` and `transfer` share: scoring each pipeline, and reporting."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from zlib import crc32

import torch

from mishear.attacks.replay import Replay
from mishear.core.errors import InputError
from mishear.core.progress import Meter
from mishear.core.signals import SAMPLE_RATE
from mishear.datamodules import LoaderConfig, SpeechDataModule
from mishear.datamodules.batching import Shard
from mishear.datamodules.corpus import Utterance
from mishear.defenses.recordings import FromRecordings
from mishear.jobs.launching.signals import stoppable
from mishear.jobs.method_changes import set_aside_outdated
from mishear.jobs.run import Run, naming_of
from mishear.jobs.scoring_settings import ScoringSettings
from mishear.lightning_modules import RobustnessEvaluation, SeparationChainAttack
from mishear.lightning_modules.loss_guard import check_loss
from mishear.lightning_modules.measurement import System
from mishear.lightning_modules.plan import Plan
from mishear.lightning_modules.unseen_audio import check_unseen
from mishear.models import Pipeline
from mishear.models.weights import checksum
from mishear.reports.report import Report, report_of, write_report
from mishear.reports.wandb_panels import LivePanels, log_evaluation
from mishear.run_files.config import read_config
from mishear.run_files.facts import LeftOut, RunFacts, update_facts
from mishear.run_files.ledger import Ledger
from mishear.run_files.names import CONFIG_FILE
from mishear.run_files.roster import SCORED, digest_of, read_rosters
from mishear.run_files.rows import FORMAT_VERSION, gather_results
from mishear.run_files.saved_audio import SavedAudio
from mishear.run_files.set_aside import set_aside

Work = Sequence[tuple[System, Plan]]

_BYTES_FOR_A_USUAL_BATCH, _MOST_USUAL_BATCHES = 10**10, 4  # by estimate, wav2vec2-base needs half

log = logging.getLogger(__name__)


def score(run: Run[Any], settings: ScoringSettings, work: Work, data: SpeechDataModule) -> tuple[Report, SavedAudio]:
    """Carry out each system's plan on `data`, and return the report and the last system's audio.

    `settings` are the final ones, which hold plain values only.
    """
    folder, ranks, stored = run.folder, run.ranks, settings.stored()
    data.keep_to(read_rosters(folder).get(SCORED, ()) if folder else ())
    speech = data.speech(data.test_split)
    _check_figures_will_hold(run, stored, work, data)
    remains = "--resume continues after the finished rows" if hasattr(settings, "resume") else f"see {folder}"
    fingerprints = _fingerprints(work) if folder else {}
    with run.opened(settings, {SCORED: speech}, fingerprints, data.left_out) as (facts, loggers):
        with stoppable(remains if folder else None):
            if folder and ranks.is_first:
                facts = _brought_up_to_date(folder, facts, work, speech.utterances)
                data.on_lost = lambda: update_facts(folder, facts, left_out=[*facts.left_out, *data.lost.values()])
            lost: dict[str, LeftOut] = {}
            panels = LivePanels(loggers, folder)
            modules = [_score_one(run, system, plan, data, lost, panels) for system, plan in work]
        if len(lost) == len(speech):
            raise InputError(f"none of the {len(lost)} utterances can be read any more; restore them, and add --resume")
        facts, report = replace(facts, left_out=[*facts.left_out, *lost.values()], is_finished=True), None
        if not folder:
            rows = (row for module in modules for own in ranks.gathered(module.ledger.added) for row in own)
            return report_of(*Ledger.sorted_out(rows), facts, stored, naming_of(settings)), modules[-1].audio
        if ranks.is_first:
            set_aside(folder, "left-out", lambda row: row.id in lost)  # every model is scored on the same utterances
            gather_results(folder)
            update_facts(folder, facts)
            report = write_report(folder)
            for logger in loggers:
                log_evaluation(logger, report, folder)
        ranks.wait()
        return next(filter(None, ranks.gathered(report))), modules[-1].audio


def _check_figures_will_hold(run: Run[Any], settings: dict[str, Any], work: Work, data: SpeechDataModule) -> None:
    """Refuse a model's own training audio, and a loss that does not describe its model."""
    speech, history = data.speech(data.test_split), [settings]
    if "run" in settings:  # mixing has since hidden the signatures that a transfer's source noted
        noted = {own.id: own.signatures for own in read_rosters(Path(settings["run"]).expanduser()).get(SCORED, ())}
        speech.roster = [own._replace(signatures=noted.get(own.id, own.signatures)) for own in speech.roster]
    for own in history:  # it grows by the settings of each run that a transfer's audio came through
        config = Path(own.get("run", ""), CONFIG_FILE).expanduser()
        if "run" in own and config.exists() and (source := read_config(config)) not in history:
            history.append(source)
    if run.ranks.is_first:
        check_unseen([system for system, _ in work], speech.roster, data.corpus, history)
    for system, plan in work:
        if any(attack.description.eps and not isinstance(attack, Replay) for attack in plan.attacks):
            has_true_texts = settings.get("text", "") is not None  # attack can use the model's own
            check_loss(system.recognizer, system.pipeline, speech, run.trainer.strategy.root_device, has_true_texts)


def _brought_up_to_date(folder: Path, facts: RunFacts, work: Work, utterances: Sequence[Utterance]) -> RunFacts:
    """A run that resumes sheds what an earlier method made, and tries again what it could not read."""
    facts, ids = update_facts(folder, facts, is_finished=False), {utterance.id for utterance in utterances}
    set_aside_outdated(folder, work, utterances, facts.row_version)
    left_out = [item for item in facts.left_out if item.id not in ids]
    return update_facts(folder, facts, row_version=FORMAT_VERSION, left_out=left_out)


def model_fingerprints(systems: Sequence[System]) -> dict[str, str]:
    """Return what tells a resumed run that a model's weights have changed."""
    return {f"the model {s.name}": f"#{checksum(s.pipeline.state_dict())[:8]}" for s in systems}


def _fingerprints(work: Work) -> dict[str, str]:
    fingerprints = model_fingerprints([system for system, _ in work])
    for channel in work[0][1].channels_at(0):
        if isinstance(channel, FromRecordings):
            fingerprints[f"the audio of {channel.name}@{channel.recordings.name}"] = str(channel.recordings)
    replays = [attack for attack in work[0][1].attacks if isinstance(attack, Replay)]
    if files := [replay.folder / str(row.audio) for replay in replays for row in replay.rows.values()]:
        fingerprints["the attacked audio"] = digest_of(len(files), sorted(crc32(file.read_bytes()) for file in files))
    return fingerprints


def _score_one(
    run: Run[Any], system: System, plan: Plan, data: SpeechDataModule, lost: dict[str, LeftOut], panels: LivePanels
) -> RobustnessEvaluation:
    """`lost` gains the utterances that could no longer be read, and so lack rows."""
    ranks, speech, pipeline = run.ranks, data.speech(data.test_split), system.pipeline
    if run.folder and ranks.is_first:
        gather_results(run.folder)
    ranks.wait()
    front = pipeline.separator
    module = SeparationChainAttack(front, pipeline.recognizer) if front else RobustnessEvaluation(pipeline.recognizer)
    module.follow(system, plan, Ledger(run.folder, system.name))
    loader = getattr(run.settings, "loader", LoaderConfig())
    data.loader, data.shard = loader_for(pipeline, loader, run.trainer.strategy.root_device), Shard(*ranks)
    data.finished_ids = {utterance.id for utterance in speech.utterances if module.is_finished(utterance.id)}
    _announce(system, speech.seconds, len(data.finished_ids))
    if len(data.finished_ids) < len(speech):
        own_seconds = sum(speech.seconds[index] for key in data.test_dataloader().sampler for index in key.indices)
        with Meter("evaluating", own_seconds, "s of audio") as meter:

            def on_progress(seconds: float) -> None:
                meter.advance(seconds)
                panels.update()

            module.on_progress = on_progress
            run.trainer.test(module, data, verbose=False)
    for own in ranks.gathered({name: item for name, item in data.lost.items() if not module.is_finished(name)}):
        lost |= own
    return module


def _announce(system: System, seconds: Sequence[float], finished: int) -> None:
    kind = "mixture" if system.separator else "utterance"
    amount = f"{len(seconds)} {kind}{'s' * (len(seconds) > 1)} ({sum(seconds) / 60:.1f} min)"
    log.info("Evaluating %s on %s%s.", system.name, amount, f", of which {finished} are done" * bool(finished))
    if system.pipeline.separator is not None and system.pipeline.separator.sample_rate != SAMPLE_RATE:
        log.info("The separator runs at %d Hz; --separator_rate overrides that.", system.pipeline.separator.sample_rate)


def loader_for(pipeline: Pipeline, loader: LoaderConfig, device: torch.device) -> LoaderConfig:
    """Fill a GPU. A batch that is larger than is useful would only hold more memory and delay its finished rows."""
    memory = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 0
    size, seconds = loader.limits(min(max(memory // _BYTES_FOR_A_USUAL_BATCH, 1), _MOST_USUAL_BATCHES))
    useful = pipeline.useful_batch_seconds(device)
    return replace(loader, batch_size=size if useful else 1, batch_seconds=min(seconds, useful or seconds))


def example_id(data: SpeechDataModule) -> str:
    """Return a clip of median length, whose audio a run's folder keeps for the figures."""
    speech = data.speech(data.test_split)
    by_length = sorted(zip(speech.seconds, (utterance.id for utterance in speech.utterances), strict=True))
    return by_length[len(by_length) // 2][1]
