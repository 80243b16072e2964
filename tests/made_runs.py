"""Run folders with known contents, made without a model."""

import html
import re
from dataclasses import replace

import numpy as np
import soundfile

from mishear.run_files.rows import Result, append_results

WORDS = ["ONE", "TWO", "THREE", "FOUR", "FIVE", "SIX", "SEVEN", "EIGHT", "NINE", "TEN"]
MARKUP = "=1+1 </script><img src=x onerror=\"window.ran=1\"> {{ 7*7 }} | *a* _b_ \\input{x} $x$ & 'é' 語"
METRICS = (
    "epoch,train_loss,eps,val_wer,val_attacked_wer,val_score\n1,2,0.1,,,\n2,1,0.2,0.1,0.3,0.2\n3,1,0.2,0.2,0.4,0.3\n"
)


def rows(eps, wrong, model="m", **more):
    """An utterance of ten words for each count in `wrong`."""
    first = Result(
        "", model, "pgd", "linf", eps, 1, 1.0, 0, "untargeted", [" ".join(WORDS)], [], holds_silence=eps >= 1
    )
    heard = [" ".join(["OH"] * count + WORDS[count:]) for count in wrong]
    return [replace(first, **{"id": f"u{n}", "hypotheses": [text]} | more) for n, text in enumerate(heard)]


def make_run(folder, *row_lists):
    folder.mkdir(parents=True, exist_ok=True)
    append_results(folder, [row for own in row_lists for row in own])
    return folder


def write_noise(folder, name, seconds=0.2, seed=0):
    samples = np.random.default_rng(seed).integers(-(2**15), 2**15, int(16000 * seconds), dtype=np.int16)
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(folder / name, samples, 16000, subtype="PCM_16")
    return name


def page_of(folder):
    return (folder / "report.html").read_text(encoding="utf-8")


def lines_of(printed):
    return [" ".join(line.split()) for line in printed.splitlines()]


def findings_of(folder):
    return list(map(html.unescape, re.findall(r'<p class="finding">(.*?)</p>', page_of(folder))))
