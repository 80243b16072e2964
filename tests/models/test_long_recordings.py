import random

import pytest
import torch

from mishear.core.audio import read_audio
from mishear.core.signals import Waveforms
from mishear.models.alphabet import CtcAlphabet
from mishear.models.catalog import load_recognizer
from mishear.models.ctc_losses import text_losses
from mishear.models.long_recordings import cuts_of, frames_in_windows
from mishear.scoring.error_rates import error_rates
from mishear.tests.models.made_models import save_ctc

ALPHABET = CtcAlphabet(list("_ abcdefgh"), "_")


@pytest.mark.parametrize("kernel, stride", [(400, 320), (1280, 1280), (25, 160)])
@pytest.mark.parametrize("samples", [640001, 672000, 672001, 959999, 1000000])
def test_windows_give_each_frame_of_a_local_model_once_and_its_gradient(kernel, stride, samples):
    def frames_of(clip):
        return clip.unfold(0, kernel, stride).sum(dim=1).sin()

    clip = torch.randn(samples, generator=torch.Generator().manual_seed(0), requires_grad=True)
    whole, windowed = frames_of(clip), frames_in_windows(frames_of, lambda n: len(frames_of(clip[:n])), clip)
    torch.testing.assert_close(windowed, whole)
    torch.testing.assert_close(*(torch.autograd.grad(frames.sum(), clip) for frames in (windowed, whole)))


def test_wav2vec2_hears_a_long_recording_across_its_windows(dev, monkeypatch):
    monkeypatch.setattr("mishear.models.huggingface.ctc_models.LONGEST_WHOLE", 15 * 16000)
    clip = torch.cat([read_audio(u.path) for u in dev[-4:]])
    assert len(clip) > 22 * 16000  # three windows
    with torch.no_grad():
        heard = load_recognizer("facebook/wav2vec2-base-960h").transcribe(Waveforms.from_clips([clip]))
    assert error_rates([" ".join(u.texts[0] for u in dev[-4:])], heard)["wer"] < 0.06


def test_a_long_recording_keeps_no_activations_for_the_backward_pass(tmp_path):
    def numbers_kept_a_second(seconds):
        kept, clip = [], torch.randn(seconds * 16000, requires_grad=True)
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor.numel()), lambda _: None):
            model.loss(Waveforms.from_clips([clip]), ["go"])
        return sum(kept) / seconds

    save_ctc("Hubert", tmp_path)
    model = load_recognizer(tmp_path)
    assert numbers_kept_a_second(100) < 2 * 16000 < numbers_kept_a_second(10) / 4


def _spoken(seed):
    """A text of 350 words, and frames that write it with a long pause and some wrong letters."""
    draw = random.Random(seed)
    text = " ".join("".join(draw.choices("abcdefgh", k=draw.randint(1, 6))) for _ in range(350))
    path = []
    for place, label in enumerate(ALPHABET.encode(text)):
        path += [label if draw.random() > 0.02 else 2] * draw.randint(1, 2) + [0] * (4000 if place == 900 else 1)
    logits = torch.randn(len(path), 10, generator=torch.Generator().manual_seed(seed))
    return text, path, logits + 9 * torch.nn.functional.one_hot(torch.tensor(path), 10)


def test_a_long_texts_loss_and_gradient_are_about_those_of_the_whole():
    text, path, logits = _spoken(0)
    labels, lengths = torch.tensor([ALPHABET.encode(text)]), torch.tensor([len(path)])
    log_probs = logits.requires_grad_().log_softmax(dim=-1)
    whole = torch.nn.functional.ctc_loss(log_probs.double(), labels[0], [len(path)], [labels.shape[1]], 0, "sum")
    (ours,) = text_losses(ALPHABET, log_probs[None], lengths, [text], edge_spaces=False)
    assert whole.item() - 0.01 < ours.item() < 1.03 * whole.item()
    gradients = (torch.autograd.grad(loss, logits, retain_graph=True)[0].flatten() for loss in (ours, whole))
    assert torch.cosine_similarity(*gradients, dim=0) > 0.97


@pytest.mark.parametrize("is_heard", [True, False])
def test_pieces_cover_the_text_and_stay_short_whatever_is_heard(is_heard):
    text, path, _ = _spoken(0)
    cuts = torch.tensor(cuts_of(labels := ALPHABET.encode(text), path if is_heard else [0] * len(path), 0))
    assert cuts[0].tolist() == [0, 0] and cuts[-1].tolist() == [len(path), len(labels)]
    frames, letters = cuts.diff(dim=0).T
    assert frames.max() <= 3000 and letters.min() >= 0 and (2 * letters <= frames).all()
