"""`report.html`: one file that needs nothing beside it, and is small enough to send."""

import base64
import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from markupsafe import Markup
from matplotlib.colors import to_hex

from mishear.core.files import write_file
from mishear.reports.analysis.budget_words import explain_budgets
from mishear.reports.analysis.checks import VERDICTS
from mishear.reports.analysis.comparison import Comparison
from mishear.reports.analysis.finding import findings
from mishear.reports.analysis.grouping import grouped
from mishear.reports.analysis.run import Run, setting_text
from mishear.reports.html import examples
from mishear.reports.html.utterances import utterance_data
from mishear.reports.tables.captions import describe, notes, reading_hints
from mishear.reports.tables.history import history_table
from mishear.reports.tables.overview import overview_table
from mishear.reports.tables.results import detail_tables, main_table
from mishear.reports.wording import counted, listed, shortened
from mishear.run_files.names import PAGE_FILE

MOST_BYTES = 19_500_000  # keeps the page under the 20 MB that mail servers commonly take
_FRAME_BYTES = 100_000  # the styles, the script and the fixed words
# The table of utterances gets whatever these leave.
_TEXT_BYTES, _FIGURE_BYTES, _EXAMPLE_BYTES = 1_000_000, 2_500_000, 8_000_000
_MOST_LEADING, _MOST_OTHERS = 8, 16  # examples at the finding's budget, and at the other budgets
_FILTERS: Sequence[Callable] = shortened, describe, notes, reading_hints, overview_table, main_table, detail_tables
_CURVES = {  # the captions, by the start of the figures' names
    "error_rates": "Each model at each budget of the attack. Bars are 95% intervals.",
    "snr": "The attack beside ordinary noise, by how loud the change is. Bars are 95% intervals.",
    "damage": "Ordinary damage, with no attack. Bars are 95% intervals.",
    "loss": "What the attack lowered. Each line is one utterance, and ends at its last step.",
}
_TEMPLATES = Path(__file__).with_name("templates")


class _Allowance:
    """A number of bytes for parts whose size depends on the run. A part that does not fit is dropped and counted."""

    def __init__(self, size: int) -> None:
        self.free = size
        self.dropped: Counter[str] = Counter()

    def fill(self, noun: str, part: str, contents: Iterable[Any], *options: object) -> list[Markup]:
        """Render each of `contents` by the macro `part` of parts.html. `noun` names those that are dropped."""
        render, kept = getattr(templates().get_template("parts.html").module, part), []
        for content in contents:
            html = render(content, *options)
            if (size := len(html.encode(errors="backslashreplace"))) <= self.free:
                self.free -= size
                kept.append(html)
            else:
                self.dropped[noun] += 1
        return kept


def write_page(comparison: Comparison, figures: Mapping[str, bytes], folder: Path) -> None:
    """Write `report.html` into `folder`. `figures` are the PNGs that `draw_figures` returned."""
    text, pictures, audio = allowances = _Allowance(_TEXT_BYTES), _Allowance(_FIGURE_BYTES), _Allowance(_EXAMPLE_BYTES)
    runs, histories = comparison.runs, comparison.histories
    leading, others = examples.worst_rows(comparison)
    budgets = [sentence for group in comparison.groups for sentence in explain_budgets(group.headline_cells)]

    def drawn(kind: str, description: str) -> list[Markup]:
        pngs = (png for name, png in figures.items() if name.startswith(kind))
        return pictures.fill("figure", "figure", ((examples.data_url("image/png", png), description) for png in pngs))

    def heard(choices: Sequence[examples.Choice]) -> list[Markup]:
        return audio.fill("audio example", "example", (examples.build_example(*choice) for choice in choices))

    parts = {
        "findings": text.fill("finding", "finding", findings(comparison)),
        "budgets": text.fill("budget", "paragraph", budgets),
        "remarks": text.fill("remark", "remark", (remark for run in runs for remark in run.remarks)),
        "results": text.fill("result table", "results", comparison.groups, len(runs) > 1),
        "checks": text.fill("check list", "checks", grouped(comparison.checks, lambda c: c.model).values()),
        "curves": [figure for kind, caption in _CURVES.items() for figure in drawn(kind, caption)],
        "history": text.fill("training table", "training", [history_table(histories)] if histories else [])
        + drawn("history", "Losses and validation scores by epoch."),
        "worst": heard(leading[:_MOST_LEADING]),
        "worst_elsewhere": heard(others[:_MOST_OTHERS]),
        "settings": text.fill("settings table", "settings", [_settings(runs)] if any(r.settings for r in runs) else []),
    }
    taken = _FRAME_BYTES + _TEXT_BYTES + _FIGURE_BYTES + _EXAMPLE_BYTES - sum(part.free for part in allowances)
    utterances = utterance_data(comparison, MOST_BYTES - taken)
    audio.dropped["audio example"] += len(leading[_MOST_LEADING:] + others[_MOST_OTHERS:])
    omissions = [counted(count, noun) for part in allowances for noun, count in part.dropped.items() if count]
    script = (_TEMPLATES / "page.js").read_text(encoding="utf-8")
    template = templates().get_template("page.html")
    html = template.render(
        **parts,
        title=shortened(comparison.title, 200),
        run_names=shortened(listed([run.name for run in runs]), 200),
        kind="Comparison" if len(runs) > 1 else "Training" if runs[0].history else "Evaluation",
        utterances=utterances.data if comparison.groups else None,
        omissions=omissions + utterances.omissions,
        range_db=examples.RANGE_DB,
        colours=[to_hex(matplotlib.colormaps[examples.COLOURS](step / 8)) for step in range(9)],
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=version("mishear"),
    )
    write_file(folder / PAGE_FILE, html)


@cache
def templates() -> jinja2.Environment:
    """Return the templates of every page."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {function.__name__: function for function in _FILTERS}
    environment.globals["verdicts"] = VERDICTS
    return environment


def _settings(runs: Sequence[Run]) -> dict[str, Any]:
    keys = dict.fromkeys(key for run in runs for key in run.settings)
    rows = [[key, *(setting_text(run.settings.get(key)) for run in runs)] for key in keys]
    # A setting that only one kind of run has is no difference.
    texts = {key: {setting_text(run.settings[key]) for run in runs if key in run.settings} for key in keys}
    differing = [row for row in rows if len(texts[row[0]]) > 1]
    return {"header": ["Setting", *(run.name for run in runs)], "rows": rows, "differing": differing}
