"""What a finding says of channels: how much of the attack outlasts them, and what they do alone."""

from collections.abc import Iterator

from mishear.reports.analysis.cell import Cell
from mishear.reports.analysis.channels import channel_name, noise_snr
from mishear.reports.analysis.comparison import Group
from mishear.reports.analysis.goals import hit_count
from mishear.reports.analysis.measures import leading_measure
from mishear.reports.analysis.phrases import model_named
from mishear.reports.wording import listed

_MOST_LISTED = 4  # channels in a sentence; of more, it gives the two extremes
_AS_LOUD_DB = 1.0  # noise this near to an attack's SNR is set beside it


def channel_sentences(cell: Cell, group: Group) -> Iterator[str]:
    """Yield a sentence on the channels that the attacked audio of `cell` went through, and one on any others."""
    measure, clean = leading_measure(group.cells), group.clean_twin(cell)
    subject, survived = f"{measure.phrase} {model_named(cell)}", list(cell.wer_after) if cell.eps else []

    def rates(own: Cell) -> dict[str, float]:
        return getattr(own, f"{measure.key}_after")

    if survived and cell.target_hit_rate is not None:
        hits = {channel: f"{hit_count(cell, channel):,}" for channel in survived}
        counts = _by_channel(hits, cell.target_hit_rate_after)
        yield f"When that audio goes through a channel, the count for {model_named(cell)} is {counts}."
    elif survived:
        texts = {channel: f"{rate:.1%}" for channel, rate in rates(cell).items()}
        yield f"When the attacked audio goes through a channel, {subject} is {_by_channel(texts, rates(cell))}."
        if clean and len(survived) <= _MOST_LISTED and rates(clean).keys() >= set(survived):
            yield f"With no attack, that is {listed([f'{rates(clean)[channel]:.1%}' for channel in survived])}."
    if clean and (damage := {key: rate for key, rate in rates(clean).items() if key not in survived}):
        texts = {channel: f"{rate:.1%}" for channel, rate in damage.items()}
        yield f"Under ordinary damage alone, {subject} is {_by_channel(texts, damage)}."
        if len(damage) > _MOST_LISTED and (as_loud := [key for key in damage if _is_as_loud(key, cell)]):
            yield f"At the attack's own SNR, it is {_by_channel({key: texts[key] for key in as_loud}, damage)}."


def _by_channel(texts: dict[str, str], rates: dict[str, float]) -> str:
    phrases = {channel: f"{text} after {channel_name(channel)}" for channel, text in texts.items()}
    if len(phrases) <= _MOST_LISTED:
        return listed(list(phrases.values()))
    least, *_, most = sorted(phrases, key=rates.__getitem__)
    return f"between {phrases[least]} and {phrases[most]}, over {len(phrases)} settings"


def _is_as_loud(channel: str, cell: Cell) -> bool:
    snr = noise_snr(channel)
    return snr is not None and cell.snr_db is not None and abs(snr - cell.snr_db) <= _AS_LOUD_DB
