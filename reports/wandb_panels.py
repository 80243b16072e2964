"""A finished run, as Weights & Biases shows it."""

import io
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.image import imsave
from PIL import Image

from mishear.reports.analysis.cell import Cell, in_budget_order
from mishear.reports.analysis.measures import MEASURES
from mishear.reports.figures.panels import DYNAMIC_RANGE_DB, magnitudes
from mishear.run_files.rows import Result

if TYPE_CHECKING:
    from wandb import Run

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


def log_evaluation(run: "Run", cells: Sequence[Cell], results: Sequence[Result], folder: Path) -> None:
    import wandb

    run.define_metric("eps", hidden=True)
    run.define_metric("eval/*", step_metric="eps")
    bounded = [cell for cell in in_budget_order(cells) if math.isfinite(cell.eps)]
    for cell in bounded:
        rates = {f"eval/{cell.model}/{name}": getattr(cell, name) for name in _RATES}
        run.log({"eps": cell.eps} | {name: rate for name, rate in rates.items() if rate is not None})
    panels: dict[str, Any] = {"transcripts": _transcripts(cells, results, folder)}
    columns = ["model", "budget", "utterances", *_RATES, "normalizer"]
    panels["summary"] = wandb.Table([*columns], [list(attrgetter(*columns)(cell)) for cell in in_budget_order(cells)])
    for rate, title in ((measure.key, measure.title) for measure in MEASURES):
        points = wandb.Table(["eps", rate, "model"], [[cell.eps, getattr(cell, rate), cell.model] for cell in bounded])
        panels[f"{rate}_by_eps"] = wandb.plot.line(points, "eps", rate, "model", f"{title} against eps")
    run.log(panels)


def log_files(run: "Run", kind: str, paths: Sequence[Path]) -> None:
    import wandb

    artifact = wandb.Artifact(f"{kind}-{run.id}", kind)
    for path in paths:
        artifact.add_file(str(path), skip_cache=True, policy="immutable")  # no copy, in a small home folder
    run.log_artifact(artifact)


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
