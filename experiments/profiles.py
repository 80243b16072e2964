"""The runs that measure one pretrained recogniser on LibriSpeech. Each has a folder, which several parts may share."""

from dataclasses import dataclass, replace

from mishear.attacks import Auto
from mishear.attacks.threats import RelativeAudio, Snr
from mishear.experiments.page import Outcomes
from mishear.experiments.tables import budget
from mishear.run_files.rows import Result

EXCERPT = "--data $DATA/LibriSpeech/test-clean"
_TRAINING_SPEECH = "--data $DATA/LibriSpeech/train-clean-5"
RELATIVE, SNR = RelativeAudio.name, Snr.name
BUDGETS = {RELATIVE: (0.03, 0.1, 0.3), SNR: (55, 45)}
NOISE_SNRS = (20, 10)
_FIVE_TIMES_THE_STEPS = 5 * Auto.steps
_FLOAT32 = "--trainer.precision 32-true"  # on a GPU too, so that a pair may be measured on different devices


@dataclass(frozen=True)
class Profile:
    """A model and the clips that it is attacked on. Each method returns its runs' commands, by their folders."""

    name: str
    model: str
    clips: str
    recipe: str  # that hardens it

    def like(self, name: str, model: str | None = None) -> "Profile":
        """Return another model on the same clips, by default the one that the run `name` trained."""
        return replace(self, name=name, model=model or f"{name}/model.safetensors")

    def folder(self, kind: str) -> str:
        return f"{self.name}-{kind}"

    def trained(self, child: "Profile", options: str = "") -> dict[str, str]:
        command = f"train --config {self.recipe} --recognizer {self.model} {_TRAINING_SPEECH} {options}"
        return {child.name: command.rstrip()}

    def attacked(self, threat: str) -> dict[str, str]:
        runs: dict[str, str] = {}
        for eps in BUDGETS[threat]:
            runs |= self._run(_kind(threat, eps), f"{self.clips} --threat {threat} --eps 0 {eps:g} --save_audio")
        return runs

    def rows(self, outcomes: Outcomes, threat: str, eps: float) -> list[Result]:
        """Return what `attacked` gave at one budget, or at 0 without an attack."""
        return outcomes[self.folder(_kind(threat, eps or BUDGETS[threat][0]))].rows(eps)

    def longer(self, threat: str, eps: float) -> dict[str, str]:
        return self._run("longer", f"{self.clips} --threat {threat} --eps {eps:g} --steps {_FIVE_TIMES_THE_STEPS}")

    def breaking(self) -> dict[str, str]:
        return self._run("breaking", f"{self.clips} --attack breaking")

    def unattacked(self) -> dict[str, str]:
        return self._run("clean", f"{EXCERPT} --eps 0 --damage noise:{','.join(map(str, NOISE_SNRS))}")

    def german(self) -> dict[str, str]:
        return self._run("german", "--data $DATA/german/manifest.tsv --eps 0")

    def transferred(self, parent: "Profile", threat: str, eps: float) -> dict[str, str]:
        source = parent.folder(_kind(threat, eps))
        return {self.folder("transfer"): f"transfer {source} --recognizer {self.model} {_FLOAT32}"}

    def _run(self, kind: str, options: str) -> dict[str, str]:
        # Five times the steps on every clip is a harder check than those of a run.
        return {self.folder(kind): f"evaluate --recognizer {self.model} {options} --checks 0 {_FLOAT32}"}


def _kind(threat: str, eps: float) -> str:
    return f"{threat}-{eps:g}"


def label(threat: str, eps: float) -> str:
    """Name a budget of either threat."""
    return f"SNR {eps:g} dB" if threat == SNR and eps else budget(eps)


WHISPER = Profile("whisper-tiny", "openai/whisper-tiny", f"{EXCERPT} --max_seconds 4 --limit 50", "unlabelled-whisper")
WAV2VEC2 = Profile(
    "wav2vec2", "facebook/wav2vec2-base-960h", f"{EXCERPT} --max_seconds 3.8 --limit 30", "unlabelled-wav2vec2"
)
