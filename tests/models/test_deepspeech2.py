import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from mishear.core.signals import Waveforms
from mishear.models.alphabet import ENGLISH_LABELS, CtcAlphabet
from mishear.models.catalog import load_recognizer
from mishear.models.deepspeech2.architecture import Architecture
from mishear.models.deepspeech2.network import DeepSpeech2
from mishear.models.deepspeech2.recurrent import CELLS, RecurrentLayer


@pytest.mark.parametrize("name", ["v2_bilstm.pth", "v3_bilstm.ckpt", "v3_unigru.ckpt"])
def test_equals_deepspeech_pytorch_in_a_ragged_batch(reference, name):
    model, expected = load_recognizer(str(reference / name)), np.load((reference / name).with_suffix(".npz"))
    to_our_scale = 32767 / 32768 if name.startswith("v2") else 1
    audio = Waveforms.from_clips([torch.from_numpy(expected[f"wave_{i}"]) * to_our_scale for i in (0, 1)])
    with torch.no_grad():
        (features, frames), (log_probs, lengths) = model.features(audio), model(audio)
    for i in (0, 1):
        np.testing.assert_allclose(features[i, :, : frames[i]], expected[f"spect_{i}"], atol=1e-4, rtol=0)
        np.testing.assert_allclose(log_probs[i, : lengths[i]].exp(), expected[f"probs_{i}"], atol=1e-4, rtol=0)
        assert model.transcribe(audio)[i].split() == str(expected[f"text_{i}"]).split()


def test_the_default_is_the_papers_size():
    with torch.device("meta"):
        model = DeepSpeech2(Architecture())
    assert sum(weight.numel() for weight in model.parameters()) == 86_618_400 + 29  # ours has an output bias


@pytest.mark.parametrize("cell", CELLS)
def test_dense_directions_equal_a_packed_bidirectional_rnn(cell):
    torch.manual_seed(0)
    layer, packed = RecurrentLayer(cell, 5, 7, True, False), CELLS[cell](5, 7, bidirectional=True)
    backward = {f"{name}_reverse": weight for name, weight in layer.backward_rnn.state_dict().items()}
    packed.load_state_dict(layer.forward_rnn.state_dict() | backward)
    x, lengths = torch.randn(9, 3, 5, requires_grad=True), torch.tensor([4, 9, 1])
    both = nn.utils.rnn.pad_packed_sequence(packed(nn.utils.rnn.pack_padded_sequence(x, lengths, False, False))[0])[0]
    fast, plain = layer(x, lengths), both[..., :7] + both[..., 7:]
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in (fast, plain)))


@pytest.mark.parametrize("cell", CELLS)
def test_a_clip_too_long_for_cudnn_goes_in_parts_that_pass_on_their_state(cell, monkeypatch):
    torch.manual_seed(0)
    layer, lengths, seen = RecurrentLayer(cell, 5, 7, True, False).double(), torch.tensor([4, 9, 1]), []
    x = torch.randn(9, 3, 5, dtype=torch.float64, requires_grad=True)
    whole = layer(x, lengths)
    monkeypatch.setattr("mishear.models.deepspeech2.recurrent._MOST_FRAMES", 4)
    layer.backward_rnn.register_forward_pre_hook(lambda _, arguments: seen.append(len(arguments[0])))
    in_parts = layer(x, lengths)
    assert seen == [4, 4, 1]
    torch.testing.assert_close(*((y, *torch.autograd.grad(y.square().sum(), x)) for y in (in_parts, whole)))


def test_a_clip_gives_the_same_output_alone_and_beside_a_longer_one(trained, speech):
    with torch.no_grad():
        alone, (length,) = trained.recognizer(Waveforms.from_clips(speech.waveforms.clips()[:1]))
        together, _ = trained.recognizer(speech.waveforms)
    torch.testing.assert_close(together[0, :length].exp(), alone[0].exp(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("training", [True, False])
def test_both_modes_give_log_probabilities(tiny, speech, training):
    log_probs, lengths = tiny.train(training)(speech.waveforms)
    torch.testing.assert_close(log_probs.exp().sum(-1), torch.ones(log_probs.shape[:2]))
    targets = torch.tensor([[15, 16], [8, 16], [2, 28]])
    direct = functional.ctc_loss(log_probs.transpose(0, 1), targets, lengths, torch.tensor([2, 2, 1]), reduction="none")
    torch.testing.assert_close(tiny.loss(speech.waveforms, ["NO", "GO", "A"]), direct)


def test_digital_silence_gives_finite_features_and_gradients(trained, speech):
    clips = [torch.zeros(16000), torch.cat([speech.waveforms.clips()[0], torch.zeros(8000)]), torch.zeros(1)]
    samples, lengths = Waveforms.from_clips(clips)
    audio = Waveforms(samples.requires_grad_(), lengths)
    assert trained.recognizer.features(audio).magnitudes.isfinite().all()
    (gradient,) = torch.autograd.grad(trained.recognizer.loss(audio, ["NO", "NO", "A"]).sum(), samples)
    assert gradient.isfinite().all()
    assert gradient[1].any()


def test_greedy_decoding_merges_repeats_then_drops_blanks():
    path = torch.tensor([[ENGLISH_LABELS.index(label) for label in " HHE_L_LLO _ AXX"]])
    scores = functional.one_hot(path, 29).float()
    assert CtcAlphabet(ENGLISH_LABELS).decode_greedily(scores, torch.tensor([14])) == ["HELLO A"]
