"""wav2vec2 and Whisper on LibriSpeech, and wav2vec2 after a short adversarial fine-tuning."""

from collections.abc import Iterable

from mishear.experiments.page import Outcomes, Part
from mishear.experiments.runs import Outcome
from mishear.experiments.tables import budget, difference, flags, rate, table

WAV2VEC2, WHISPER = "facebook/wav2vec2-base-960h", "openai/whisper-tiny"
BFLOAT16 = "--trainer.precision bf16-mixed"
_TUNED = "wav2vec2-tuned/model.safetensors"
_LABELS = {WHISPER: "Whisper-tiny", WAV2VEC2: "wav2vec2-base", _TUNED: "wav2vec2-base, fine-tuned"}
_BUDGETS = (0, 0.03, 0.1, 0.3)
_CLIPS = "--data $DATA/LibriSpeech/test-clean --max_seconds 4"
_GAIN = "After less before, paired"


def _sweep(run: Outcome, models: Iterable[str]) -> list[list[str]]:
    return [[_LABELS[model], *(rate(run.cell(eps, model)) for eps in _BUDGETS)] for model in models]


def _tables(outcomes: Outcomes) -> str:
    tuning, weak, largest = outcomes["librispeech-auto"], outcomes["librispeech-pgd"], _BUDGETS[-1]
    tuned = [rate(tuning.cell(largest, model)) for model in (WAV2VEC2, _TUNED)]
    tuned.append(difference(tuning.rows(largest, _TUNED), tuning.rows(largest, WAV2VEC2)))
    gains = [_GAIN, *(difference(weak.rows(eps, _TUNED), weak.rows(eps, WAV2VEC2)) for eps in _BUDGETS)]
    budgets = list(map(budget, _BUDGETS))
    return "\n\n".join(
        [
            table(["WER %, `auto`, 8 clips", *budgets], _sweep(outcomes["librispeech"], (WHISPER, WAV2VEC2))),
            table(["WER %, `auto`, 5 clips", "wav2vec2-base", "Fine-tuned", _GAIN], [[budget(largest), *tuned]]),
            table(["WER %, PGD-10, 10 clips", *budgets], [*_sweep(weak, _LABELS), gains]),
        ]
    )


LIBRISPEECH = Part(
    {
        "wav2vec2-tuned": f"train --config fast --recognizer {WAV2VEC2} --data $DATA/LibriSpeech/train-clean-5 "
        "--validation $DATA/LibriSpeech/dev-clean --eps 0.3 --epochs 4 --loader.batch_size 2 "
        f"--adversary.validation_steps 1 --trainer.check_val_every_n_epoch 4 {BFLOAT16}",
        "librispeech": f"evaluate --recognizer {WHISPER} {WAV2VEC2} {_CLIPS} "
        f"--limit 8 --checks 0 {BFLOAT16} --eps {flags(_BUDGETS)}",
        "librispeech-auto": f"evaluate --recognizer {WAV2VEC2} {_TUNED} {_CLIPS} "
        f"--limit 5 --eps {_BUDGETS[-1]} --checks 0 {BFLOAT16}",
        "librispeech-pgd": f"evaluate --recognizer {' '.join(_LABELS)} {_CLIPS} "
        f"--limit 10 --attack pgd --steps 10 --eps {flags(_BUDGETS)} --checks 0 {BFLOAT16}",
    },
    _tables,
)
