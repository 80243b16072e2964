"""A finished run, as Weights & Biases shows it."""

import io
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.image import imsave
from PIL import Image
from pytorch_lightning.loggers import Logger, WandbLogger

from mishear.reports.analysis.cell import Cell, in_budget_order
from mishear.reports.analysis.measures import MEASURES
from mishear.reports.figures.panels import DYNAMIC_RANGE_DB, magnitudes
from mishear.reports.report import Report
from mishear.run_files.names import CONFIG_FILE, RESULTS_FILE, SUMMARY_FILE
from mishear.run_files.rows import Result

_RATES = (
    *(f"{key}{end}" for key in ("wer", "cer", "words_lost", "loops") for end in ("", "_low", "_high")),
    *("language_switches", "feature_wer", "feature_cer", "target_hit_rate", "snr_db"),
)
_WORST_SHOWN, _MOST_SHOWN = 3, 100  # for each model and budget, and in all
_TEXT_COLUMNS = ["model", "budget", "id", "reference", "heard", "word errors", "SNR dB"]

log = logging.getLogger(__name__)
_reported: set[type] = set()


@contextmanager
def never_fatal() -> Iterator[None]:
    """A job outlives its dashboard."""
    try:
        yield
    except Exception as error:  # the client passes on whatever its socket or its background process raises
        if type(error) not in _reported:
            _reported.add(type(error))
            log.warning("W&B failed, and the local files are not affected: %r", error)


def log_evaluation(logger: Logger, report: Report, folder: Path) -> None:
    """Give any logger each model's rates, a step for each budget. W&B also gets the tables, the audio and the files."""
    bounded = [cell for cell in in_budget_order(report.cells) if math.isfinite(cell.eps)]
    budgets = list(dict.fromkeys(cell.eps for cell in bounded))
    for cell in bounded:
        rates = {f"eval/{cell.model}/{name}": rate for name in _RATES if (rate := getattr(cell, name)) is not None}
        logger.log_metrics({"eps": cell.eps} | rates, budgets.index(cell.eps))
    if isinstance(logger, WandbLogger):
        with never_fatal():
            _log_panels(logger.experiment, report.cells, bounded, report.results, folder)
    log_files(logger, "results", [folder / name for name in (CONFIG_FILE, RESULTS_FILE, SUMMARY_FILE)])


def log_files(logger: Logger, kind: str, paths: Sequence[Path]) -> None:
    """Upload the files as one artifact, if the logger is W&B's."""
    if isinstance(logger, WandbLogger):
        import wandb

        with never_fatal():
            artifact = wandb.Artifact(f"{kind}-{logger.experiment.id}", kind)
            for path in paths:
                artifact.add_file(str(path), skip_cache=True, policy="immutable")  # no copy, in a small home folder
            logger.experiment.log_artifact(artifact)


def _log_panels(
    run: Any, cells: Sequence[Cell], bounded: Sequence[Cell], results: Sequence[Result], folder: Path
) -> None:
    import wandb

    panels: dict[str, Any] = {"transcripts": _transcripts(cells, results, folder)}
    columns = ["model", "budget", "utterances", *_RATES, "normalizer"]
    panels["summary"] = wandb.Table([*columns], [list(attrgetter(*columns)(cell)) for cell in in_budget_order(cells)])
    for rate, title in ((measure.key, measure.title) for measure in MEASURES):
        points = wandb.Table(["eps", rate, "model"], [[cell.eps, getattr(cell, rate), cell.model] for cell in bounded])
        panels[f"{rate}_by_eps"] = wandb.plot.line(points, "eps", rate, "model", f"{title} against eps")
    run.log(panels)


def _transcripts(cells: Sequence[Cell], results: Sequence[Result], folder: Path) -> Any:
    import wandb

    saved = sorted((row for row in results if row.audio), key=attrgetter("harm"), reverse=True)
    each = max(1, min(_WORST_SHOWN, _MOST_SHOWN // len(cells)))
    table = wandb.Table([*_TEXT_COLUMNS, "clean audio", "audio", "clean spectrogram", "spectrogram"])
    for cell in cells:
        for row in [row for row in saved if (row.model, row.eps) == (cell.model, cell.eps)][:each]:
            paths = [folder / str(row.clean_audio), folder / str(row.audio)]
            texts = [" | ".join(streams) for streams in (row.references, row.hypotheses)]
            media = [*(wandb.Audio(str(path)) for path in paths), *(wandb.Image(_spectrogram(path)) for path in paths)]
            table.add_data(row.model, row.budget.label, row.id, *texts, row.harm[1], row.snr_db, *media)
    return table


def _spectrogram(path: Path) -> Image.Image:
    levels, picture = 20 * np.log10(magnitudes(path)), io.BytesIO()
    imsave(picture, levels, vmin=levels.max() - DYNAMIC_RANGE_DB, cmap="magma", origin="lower", format="png")
    return Image.open(picture)
