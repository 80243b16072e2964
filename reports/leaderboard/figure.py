"""How many utterances an attack breaks, as it gets louder."""

import math

from matplotlib.figure import Figure

from mishear.reports.figures.panels import COLUMN_INCHES, add_legend, model_keys, model_style
from mishear.reports.leaderboard.board import Leaderboard
from mishear.reports.leaderboard.columns import breaking_snr

_MARGIN_DB = 3  # beside the quietest and the loudest change


def breaking_figure(board: Leaderboard) -> Figure | None:
    """Draw a curve for each model, with a marker at its breaking point. It is None for a suite without those."""
    if board.scorecard.headings[0].kind != "breaking point":
        return None
    models = [sorted(map(breaking_snr, own.entry.shares[0]), reverse=True) for own in board.standings]
    if not (finite := [snr for snrs in models for snr in snrs if math.isfinite(snr)]):
        return None
    quietest, loudest = max(finite) + _MARGIN_DB, min(finite) - _MARGIN_DB
    figure = Figure((COLUMN_INCHES, 2.4), layout="constrained")
    axes = figure.subplots()
    for index, (snrs, own) in enumerate(zip(models, board.standings, strict=True)):
        places = [quietest, *filter(math.isfinite, snrs), loudest]
        broken = [100 * sum(snr >= place for snr in snrs) / max(len(snrs), 1) for place in places]
        axes.step(places, broken, where="post", color=model_style(index)["color"])
        if own.score and math.isfinite(own.score.value):
            axes.plot(own.score.value, 50, **model_style(index), markersize=5)
    axes.set(xlim=(quietest, loudest), xlabel="SNR of the attack (dB); louder to the right")
    axes.set(ylim=(-3, 103), ylabel="Utterances that lose\nhalf their words (%)")
    add_legend(figure, model_keys([own.label for own in board.standings]))
    return figure
