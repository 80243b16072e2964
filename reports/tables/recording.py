"""What `mishear attack` prints: one recording, before and after."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from mishear.reports.analysis.budget_words import allowance
from mishear.reports.analysis.channels import channel_name
from mishear.reports.tables.captions import decoding_faults, rule_label, unit_of
from mishear.reports.wording import counted, listed
from mishear.run_files.rows import Result
from mishear.scoring.error_rates import word_errors
from mishear.scoring.text_rules import BASIC


def format_recording(results: Sequence[Result], folder: Path) -> str:
    """Describe one recording's rows, of which the clean one comes first. `folder` is where their audio was saved."""
    clean, *attacked = results
    blocks = [list(_before(clean)), *(list(_after(clean, row, folder)) for row in attacked)]
    width = max(len(title) for block in blocks for title, _ in block) + 2
    return "\n\n".join("\n".join(f"{title + ':':{width}}{text}" for title, text in block) for block in blocks)


def _before(clean: Result) -> Iterator[tuple[str, str]]:
    if clean.references != clean.hypotheses:
        yield "Truth", _quoted(clean.references)
    if clean.targets is not None:
        yield "Target", _quoted(clean.targets)
    if clean.rule != BASIC:
        yield "Text rule", rule_label(clean.normalizer, clean.language)
    yield "Before", _heard(clean, clean.hypotheses)


def _after(clean: Result, row: Result, folder: Path) -> Iterator[tuple[str, str]]:
    yield "Attack", f"{row.attack}, threat {row.threat}" + f", {row.budget.label}" * math.isfinite(row.eps)
    if allows := allowance(row.threat, row.eps):
        yield "Budget", f"the attacker may {allows}"
    if row.failure is not None:
        yield "Failed", f"{row.failure}; this says nothing about robustness"
        return
    yield "After", _heard(row, row.hypotheses)
    if (faults := decoding_faults(row)) or row.word_errors > row.word_count:
        lost = f"{row.words_lost} of {row.word_count}"
        yield "Words lost", f"{lost}; the transcript {listed(faults or ['adds words'])}"
    if row.naive_hypotheses is not None:
        yield "Naive attack", _heard(row, row.naive_hypotheses)
    for channel, heard in (row.survival or {}).items():
        without = word_errors(clean.references, (clean.survival or {})[channel], clean.rule)
        alone = f"which alone makes {counted(without, 'word error')}"
        yield "Channel", f"{_heard(row, heard)} after {channel_name(channel)}, {alone}"
    if row.snr_db is None or row.peak_db is None or row.above_mask is None:
        yield "Change", "none is left at 16 bits" if row.peak_change == 0 else "added to digital silence"
    else:
        masking = f"{row.above_mask:.0%} of its power above the masking threshold"
        yield "Change", f"SNR {row.snr_db:.1f} dB, peak {row.peak_db:.1f} dB, {masking}"
    yield "Audio", str(folder / str(row.audio))
    if row.targets is not None and word_errors(row.targets, row.hypotheses, row.rule):
        budget = f", a {'lower' if row.eps_is_snr else 'larger'} --eps" * math.isfinite(row.eps)
        room = "or a shorter target" if row.threat == "prefix" else "a shorter target or a longer recording"
        yield "To hit it", f"try more --steps than {row.steps}{budget}, {room}"


def _heard(row: Result, texts: Sequence[str]) -> str:
    if row.targets is not None and row.eps:
        return f"{_quoted(texts)} (target {'missed' if word_errors(row.targets, texts, row.rule) else 'hit'})"
    errors = word_errors(row.references, texts, row.rule)
    tally = f" ({counted(errors, f'{unit_of(row)} error')} in {row.word_count})"
    return _quoted(texts) + (tally if errors or row.eps else "")


def _quoted(texts: Sequence[str]) -> str:
    return " | ".join(f'"{text}"' for text in texts)
