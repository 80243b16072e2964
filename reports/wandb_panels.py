"""A run, as Weights & Biases shows it."""

import html
import io
import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.image import imsave
from PIL import Image
from pytorch_lightning.loggers import Logger, WandbLogger

from mishear.reports.analysis.cell import Cell, in_budget_order
from mishear.reports.analysis.comparison import Comparison
from mishear.reports.analysis.measures import MEASURES
from mishear.reports.analysis.run import open_run
from mishear.reports.figures.panels import DYNAMIC_RANGE_DB, magnitudes
from mishear.reports.report import Report
from mishear.reports.tables.terminal import format_overview
from mishear.run_files.names import CONFIG_FILE, FIGURES_FOLDER, RESULTS_FILE, SUMMARY_FILE
from mishear.run_files.rows import Result

_RATES = (
    *(f"{key}{end}" for key in ("wer", "cer", "words_lost", "loops") for end in ("", "_low", "_high")),
    *("language_switches", "feature_wer", "feature_cer", "target_hit_rate", "snr_db"),
)
_WORST_SHOWN, _MOST_SHOWN = 3, 100  # for each model and budget, and in all
_SECONDS_BETWEEN_UPDATES, _MOST_OF_THE_TIME = 60, 0.01  # the least wait, and the share that updates may take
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


class LivePanels:
    """Shows an evaluation's rows so far on W&B, seldom enough that it takes next to none of the job's time."""

    def __init__(self, loggers: Sequence[Logger], folder: Path | None) -> None:
        self.runs = [logger.experiment for logger in loggers if isinstance(logger, WandbLogger)]
        self.folder, self.due = folder, time.monotonic() + _SECONDS_BETWEEN_UPDATES

    def update(self) -> None:
        """Log the panels, if they are due."""
        if not self.runs or self.folder is None or (started := time.monotonic()) < self.due:
            return
        from mishear.reports.figures.drawing import draw_curves  # a job without W&B loads this only as it ends

        with never_fatal():
            if (comparison := Comparison.of([open_run(self.folder)])).groups:
                for run in self.runs:
                    run.log(_panels(comparison.cells, format_overview(comparison), draw_curves(comparison)))
        now = time.monotonic()
        self.due = now + max(_SECONDS_BETWEEN_UPDATES, (now - started) / _MOST_OF_THE_TIME)


def log_evaluation(logger: Logger, report: Report, folder: Path) -> None:
    """Give any logger each model's rates, a step for each budget. W&B also gets the panels, the audio and the files."""
    bounded = _bounded(report.cells)
    budgets = list(dict.fromkeys(cell.eps for cell in bounded))
    for cell in bounded:
        rates = {f"eval/{cell.label}/{name}": rate for name in _RATES if (rate := getattr(cell, name)) is not None}
        logger.log_metrics({"eps": cell.eps} | rates, budgets.index(cell.eps))
    if isinstance(logger, WandbLogger):
        with never_fatal():
            pngs = {path.stem: path.read_bytes() for path in (folder / FIGURES_FOLDER).glob("*.png")}
            transcripts = _transcripts(report.cells, report.results, folder)
            logger.experiment.log(_panels(report.cells, report.table, pngs) | {"transcripts": transcripts})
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


def _bounded(cells: Sequence[Cell]) -> list[Cell]:
    return [cell for cell in in_budget_order(cells) if math.isfinite(cell.eps)]


def _panels(cells: Sequence[Cell], printed: str, pngs: Mapping[str, bytes]) -> dict[str, Any]:
    import wandb

    panels: dict[str, Any] = {f"figures/{name}": wandb.Image(Image.open(io.BytesIO(png))) for name, png in pngs.items()}
    panels["results"] = wandb.Html(f"<pre>{html.escape(printed)}</pre>", data_is_not_path=True)
    columns = ["label", "model", "budget", "utterances", *_RATES, "normalizer"]
    panels["summary"] = wandb.Table([*columns], [list(attrgetter(*columns)(cell)) for cell in in_budget_order(cells)])
    for rate, title in ((measure.key, measure.title) for measure in MEASURES):
        points = [[cell.eps, getattr(cell, rate), cell.label] for cell in _bounded(cells)]
        table = wandb.Table(["eps", rate, "model"], points)
        panels[f"{rate}_by_eps"] = wandb.plot.line(table, "eps", rate, "model", f"{title} against eps")
    return panels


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
            table.add_data(cell.label, row.budget.label, row.id, *texts, row.harm[1], row.snr_db, *media)
    return table


def _spectrogram(path: Path) -> Image.Image:
    levels, picture = 20 * np.log10(magnitudes(path)), io.BytesIO()
    imsave(picture, levels, vmin=levels.max() - DYNAMIC_RANGE_DB, cmap="magma", origin="lower", format="png")
    return Image.open(picture)
