"""wav2vec2 and Whisper on LibriSpeech, and wav2vec2 after a short adversarial fine-tuning."""

from mishear.experiments.page import Outcomes, Part
from mishear.experiments.tables import budget, difference, flags, rate, table

WAV2VEC2, WHISPER = "facebook/wav2vec2-base-960h", "openai/whisper-tiny"
BFLOAT16 = "--trainer.precision bf16-mixed"
_TUNED = "wav2vec2-tuned/model.safetensors"
_MODELS = {"Whisper-tiny": WHISPER, "wav2vec2-base": WAV2VEC2, "wav2vec2-base, fine-tuned": _TUNED}
_BUDGETS = (0, 0.03, 0.1, 0.3)
_GAIN = "After less before, paired"


def _tables(outcomes: Outcomes) -> str:
    run, strong, largest = outcomes["librispeech"], outcomes["librispeech-auto"], _BUDGETS[-1]
    rows = [[label, *(rate(run.cell(eps, model)) for eps in _BUDGETS)] for label, model in _MODELS.items()]
    rows.append([_GAIN, *(difference(run.rows(eps, _TUNED), run.rows(eps, WAV2VEC2)) for eps in _BUDGETS)])
    under_auto = [rate(strong.cell(largest, model)) for model in (WAV2VEC2, _TUNED)]
    under_auto.append(difference(strong.rows(largest, _TUNED), strong.rows(largest, WAV2VEC2)))
    return "\n\n".join(
        [
            table(["WER %, PGD-10", *map(budget, _BUDGETS)], rows),
            table(["WER %, `auto`", "wav2vec2-base", "Fine-tuned", _GAIN], [[budget(largest), *under_auto]]),
        ]
    )


LIBRISPEECH = Part(
    {
        "wav2vec2-tuned": f"train --config fast --recognizer {WAV2VEC2} --data $DATA/LibriSpeech/train-clean-5 "
        "--validation $DATA/LibriSpeech/dev-clean --eps 0.3 --epochs 4 --loader.batch_size 2 "
        f"--adversary.validation_steps 1 --trainer.check_val_every_n_epoch 4 {BFLOAT16}",
        "librispeech": f"evaluate --recognizer {' '.join(_MODELS.values())} --data $DATA/LibriSpeech/test-clean "
        f"--max_seconds 4 --limit 10 --attack pgd --steps 10 --eps {flags(_BUDGETS)} --checks 0 {BFLOAT16}",
        "librispeech-auto": f"evaluate --recognizer {WAV2VEC2} {_TUNED} --data $DATA/LibriSpeech/test-clean "
        f"--max_seconds 4 --limit 5 --eps {_BUDGETS[-1]} --checks 0 {BFLOAT16}",
    },
    _tables,
)
