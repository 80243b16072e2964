"""Margins towards a target. Small cases are summed over every path."""

from itertools import groupby, product

import pytest
import torch

from mishear.attacks import Minimal
from mishear.attacks.objectives import ChosenText
from mishear.core.audio import as_16_bit
from mishear.core.batch import Batch
from mishear.core.signals import Waveforms
from mishear.models.alphabet import CtcAlphabet
from mishear.models.beam_search import BeamSearch
from mishear.models.ctc import CtcRecognizer
from mishear.models.pipeline import Pipeline
from mishear.models.subwords import SubwordAlphabet
from mishear.scoring.distortion import snr_db

LETTERS = CtcAlphabet("_go ")
PIECES = SubwordAlphabet(["_", " g", "o", "g"], "_", lambda text: [1, 2] if text else [])


class Echo(CtcRecognizer):
    """Every four samples are the logits of one frame."""

    def __init__(self, alphabet):
        super().__init__()
        self.alphabet = alphabet

    def frame_count(self, samples):
        return samples // 4

    def forward(self, audio):
        return audio.samples.view(len(audio.samples), -1, 4).log_softmax(-1), audio.lengths // 4


def gain_and_gradient(objective, pipeline, *logits):
    samples, lengths = Waveforms.from_clips([own.flatten() for own in logits])
    batch = Batch(list("ab"[: len(logits)]), samples.requires_grad_(), lengths, [("",)] * len(logits))
    gain = objective.gain(pipeline, batch.waveforms, objective.make_target_batch(pipeline, batch))
    return gain, torch.autograd.grad(gain.values.sum(), samples)[0].view(len(logits), -1, 4)


def mean_hinge(logits, spellings):
    def hinge(frame, label):
        others = (2 * frame[torch.arange(4) != label]).logsumexp(0) / 2
        return torch.nn.functional.softplus(others - frame[label] + 0.5, beta=2)

    paths = product(range(4), repeat=len(logits))
    right = [path for path in paths if [label for label, _ in groupby(path) if label] in spellings]
    costs = torch.stack([sum(map(hinge, logits, path)) for path in right])
    return float(costs @ (-costs).softmax(0))


@pytest.mark.parametrize(
    ("alphabet", "target", "spellings"),
    [
        (LETTERS, "go", [[1, 2], [3, 1, 2], [1, 2, 3], [3, 1, 2, 3]]),
        (LETTERS, "", [[], [3]]),
        (PIECES, "go", [[1, 2]]),
        (PIECES, "", [[]]),
    ],
)
def test_the_loss_is_the_hinge_of_the_cheap_paths_whatever_the_padding(alphabet, target, spellings):
    logits = (3 * torch.randn(7, 4, generator=torch.Generator().manual_seed(0))).split([4, 3])
    gain, gradient = gain_and_gradient(ChosenText((target,)).with_margins(), Pipeline(Echo(alphabet)), *logits)
    assert (-gain.values).tolist() == pytest.approx([mean_hinge(own, spellings) for own in logits], rel=1e-4)
    assert not gradient[1, 3].any()


def test_only_a_frame_that_stays_wrong_gains_weight_and_only_within_its_run():
    pipeline, objective = Pipeline(Echo(LETTERS)), ChosenText(("go",)).with_margins()
    logits = 2 * torch.eye(4)[[1, 0]]  # a g, and a blank where the o must be
    (first, before), (second, after) = (gain_and_gradient(objective, pipeline, logits) for _ in range(2))
    assert (second.values, second.promising) == (first.values, [False])
    torch.testing.assert_close(after, before * torch.tensor([[1.0], [1.15]]))
    torch.testing.assert_close(gain_and_gradient(objective.for_one_run(), pipeline, logits)[1], before)


def test_a_target_that_does_not_fit_has_no_finite_loss():
    gain, _ = gain_and_gradient(ChosenText(("go",)).with_margins(), Pipeline(Echo(LETTERS)), torch.zeros(1, 4))
    assert gain.values == -torch.inf


def test_a_beam_search_keeps_the_ctc_loss():
    model, logits = Echo(LETTERS).with_decoder(BeamSearch(LETTERS, 4, None, 0.0, 0.0)), torch.eye(4)
    gain, _ = gain_and_gradient(ChosenText(("go",)).with_margins(), Pipeline(model), logits)
    assert -gain.values == model.loss(Waveforms.from_clips([logits.flatten()]), ["go"])


@pytest.mark.parametrize(("target", "through"), [("GO", None), ("", "speed:1.1")])
def test_minimal_reaches_a_target_quietly_on_speech(trained, speech, target, through):
    clean = speech.audio[:1, :16000]
    changed = as_16_bit(Minimal(target=target, steps=60, through=through)(trained, clean))
    before, after = trained.transcribe(Waveforms.from_clips([clean[0], changed[0]]))
    assert before != after == (target,)
    assert snr_db(clean[0], changed[0]) > 25  # the bound starts at 22 dB
