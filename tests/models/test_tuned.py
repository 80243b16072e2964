"""Each tuned path against the plain PyTorch operation that it replaces."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numba
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from mishear.benchmarks.papers_way import PlainDeepSpeech2
from mishear.core.signals import Spectrograms, Waveforms, length_mask
from mishear.models.catalog import load_recognizer
from mishear.models.ctc_losses import ctc_loss
from mishear.models.deepspeech2.architecture import Architecture
from mishear.models.deepspeech2.convolution import fourier_convolution, plain_convolution
from mishear.models.deepspeech2.network import DeepSpeech2, _log1p
from mishear.models.deepspeech2.recurrent import RecurrentLayer
from mishear.models.tuned import compiling
from mishear.models.tuned.matmul import Linear, linear


def assert_near(tuned, plain, share=1e-4):
    """Within that share of each tensor's largest value."""
    for ours, theirs in zip(tuned, plain, strict=True):
        theirs = theirs.detach().to(ours.dtype)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=share * max(1e-3, float(theirs.abs().max())))


def with_gradients(outputs, inputs):
    weights = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(0)).to(outputs)
    return outputs, *torch.autograd.grad(outputs, inputs, weights)


def check_lstm(lengths, units, bidirectional, spare_frames=0, scale=1.0):
    torch.manual_seed(0)
    layer, lengths = RecurrentLayer("lstm", 5, units, bidirectional, normalize=False), torch.tensor(lengths)
    x = (scale * torch.randn(int(lengths.max()) + spare_frames, len(lengths), 5)).requires_grad_()
    tuned = with_gradients(layer(x, lengths), [x, *layer.parameters()])
    x = x.detach().double().requires_grad_()  # float64 takes PyTorch's own LSTM
    assert_near(tuned, with_gradients(layer.double()(x, lengths), [x, *layer.parameters()]), 1e-5)


@given(
    st.lists(st.integers(1, 20), min_size=1, max_size=15),
    st.sampled_from([1, 7, 32, 41, 96]),
    st.booleans(),
    st.integers(0, 2),
)
def test_the_lstm_and_all_its_gradients_in_ragged_batches(lengths, units, bidirectional, spare_frames):
    check_lstm(lengths, units, bidirectional, spare_frames)


def test_an_lstm_whose_weights_are_cut_into_several_panels_both_ways():
    check_lstm([5, 3, 5, 1, 2, 4, 4], 161, True)


def test_saturated_gates():
    check_lstm([9, 4], 16, True, scale=300.0)


def test_ctc_of_an_empty_and_of_an_overlong_text():
    logits = torch.zeros(2, 2, 3, requires_grad=True)
    losses = ctc_loss(logits.log_softmax(dim=-1), torch.tensor([2, 2]), [[], [1, 1]], 0)
    assert losses.exp().tolist() == pytest.approx([9, 1])
    assert torch.autograd.grad(losses.sum(), logits)[0].flatten(1).any(dim=1).tolist() == [True, False]


def test_ctc_follows_a_text_whose_probability_underflows():
    logits = functional.pad(torch.full((1, 40, 1), 200.0), (0, 2)).requires_grad_()
    loss = ctc_loss(logits.log_softmax(dim=-1), torch.tensor([40]), [[1, 2] * 20], 0)
    (gradient,) = torch.autograd.grad(loss, logits)
    assert loss.item() == pytest.approx(40 * 200)
    assert gradient[0].tolist() == [[1, -1, 0], [1, 0, -1]] * 20


@pytest.mark.parametrize("text", [[3], [-1]])
def test_ctc_never_reads_past_its_input(text):
    with pytest.raises(ValueError, match="do not suit"):
        ctc_loss(torch.zeros(1, 4, 3), torch.tensor([4]), [text], 0)


@pytest.mark.parametrize("lengths", [[5], [-1], [4, 4]])
def test_the_lstm_never_reads_past_its_input(lengths):
    with pytest.raises(ValueError, match="do not suit"):
        RecurrentLayer("lstm", 1, 1, True, False)(torch.zeros(4, 1, 1), torch.tensor(lengths))


def test_ctc_with_labels_that_are_ruled_out():
    log_probs = functional.one_hot(torch.tensor([[0, 0, 0, 1, 2]])).float().log().requires_grad_()
    loss = ctc_loss(log_probs, torch.tensor([5]), [[1, 2]], 0)
    assert loss.item() == 0
    assert not torch.autograd.grad(loss, log_probs)[0].any()


def test_nan_reaches_the_loss_and_the_gradient_of_its_own_clip_only(trained, speech):
    samples = speech.audio.clone()
    samples[1, 100] = torch.nan
    losses = trained.eval().loss(Waveforms(samples.requires_grad_(), speech.lengths), speech.texts)
    (gradient,) = torch.autograd.grad(losses.sum(), samples)
    assert losses.isnan().tolist() == gradient.isnan().any(dim=1).tolist() == [False, True, False]


def test_several_threads_give_the_gradient_of_one():
    torch.manual_seed(0)
    layer, x = RecurrentLayer("lstm", 1, 96, True, False), torch.randn(30, 19, 1, requires_grad=True)
    threads, results = torch.get_num_threads(), []
    try:
        for count in 1, 6:
            torch.set_num_threads(count)
            results.append(with_gradients(layer(x, torch.arange(12, 31)), [x, *layer.parameters()]))
    finally:
        torch.set_num_threads(threads)
    assert_near(*results, 1e-5)


@pytest.mark.parametrize("lanes", sorted({4, 8, 16} - {compiling.LANES}))
def test_the_product_in_the_vectors_of_other_cpus(lanes, monkeypatch):
    monkeypatch.setattr(compiling, "LANES", lanes)  # LLVM splits those that are too wide for this one
    tiles = SimpleNamespace(**runpy.run_path(str(Path(compiling.__file__).with_name("tiles.py"))))
    x, matrix, multiply = torch.randn(7, 161), torch.randn(161, 70), tiles.multiply
    left, sums = tiles.operands(7, panels := tiles.panels_of(matrix))
    left[:, :161] = x.numpy()
    numba.njit(lambda *arguments: multiply(*arguments))(left, panels.numpy(), sums, 7)
    assert panels.shape[3] == 4 * lanes
    assert_near([torch.from_numpy(sums[:, :70])], [x @ matrix], 1e-5)


@pytest.mark.parametrize("is_writable", [True, False])
def test_a_kernel_is_compiled_once_or_else_runs_without_a_cache(tmp_path, monkeypatch, is_writable):
    (source := tmp_path / "source.py").write_text("def one():\n    return 1\n")
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    for variable in "HOME", "XDG_CACHE_HOME":
        monkeypatch.setenv(variable, str(source))
    if not is_writable:
        (tmp_path / "__pycache__").touch()
    first, second = (compiling.kernel(runpy.run_path(str(source))["one"]) for _ in range(2))
    assert first() == second() == 1
    assert second.stats.cache_hits.total() == is_writable


@pytest.mark.parametrize(
    ("inputs", "outputs", "kernel", "frame_stride", "bins"),
    [(1, 8, (41, 11), 2, 161), (1, 3, (41, 11), 2, 160), (8, 8, (21, 11), 1, 81), (3, 3, (21, 11), 1, 2)],
)
def test_the_fourier_convolution(inputs, outputs, kernel, frame_stride, bins):
    torch.manual_seed(0)
    shapes, frames = [(3, inputs, bins, 71), (outputs, inputs, *kernel), (outputs,)], torch.tensor([71, 1, 32])
    values = [torch.randn(shape, requires_grad=True) for shape in shapes]
    results = [
        way(values[0] * length_mask(frames, 71)[:, None, None], *values[1:], frame_stride, -(-frames // frame_stride))
        for way in (fourier_convolution, plain_convolution)
    ]
    assert_near(*(with_gradients(result, values) for result in results), 1e-5)


def test_a_first_pass_under_inference_mode_does_not_spoil_later_attacks():
    x = torch.randn(1, 1, 37, 9, requires_grad=True)
    arguments = x, torch.randn(2, 1, 41, 11), torch.zeros(2), 2, torch.tensor([5])
    with torch.inference_mode():
        fourier_convolution(*arguments)
    assert torch.autograd.grad(fourier_convolution(*arguments).sum(), x)[0].any()


@pytest.mark.parametrize("shape", [(24,), (40, 24), (3, 20, 24)])
@pytest.mark.parametrize("strided", [False, True])
def test_linear(shape, strided):
    torch.manual_seed(0)
    values = [torch.randn(*size, 2, requires_grad=True)[..., 0] for size in (shape, (17, 24), (17,))]
    values = values if strided else [value.contiguous() for value in values]
    assert_near(*(with_gradients(way(*values).mul_(2), values) for way in (linear, functional.linear)), 1e-5)


def test_log1p_keeps_its_precision_near_zero():
    values = torch.logspace(-12, 6, 100, requires_grad=True)
    torch.testing.assert_close(
        *(with_gradients(way(values), values) for way in (_log1p, torch.log1p)), rtol=1e-6, atol=0
    )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("kind", ["trained", "wide", "gru", "lookahead", "batch statistics"])
def test_deepspeech2_equals_the_plain_network_in_a_ragged_batch(speech, make_batch, kind, device):
    torch.manual_seed(0)
    if kind == "wide":
        speech = make_batch([clip[: len(clip) // 3] for clip in speech.waveforms.clips()], ["GO", "STOP", "NO"])
    changes = {"wide": {"conv_channels": 32, "hidden_size": 1024, "rnn_layers": 1}, "gru": {"rnn_type": "gru"}}
    changes["lookahead"] = {"bidirectional": False}
    size = Architecture(**{"conv_channels": 4, "rnn_layers": 2, "hidden_size": 24} | changes.get(kind, {}))
    model = load_recognizer("ds2-an4") if kind == "trained" else DeepSpeech2(size)
    model.to(device).train(kind == "batch statistics")
    for rnn in model.modules():
        rnn.training |= isinstance(rnn, nn.RNNBase)  # for cuDNN's backward pass
    plain, texts, results = PlainDeepSpeech2(model).to(device), [text for (text,) in speech.texts], []
    magnitudes, frames = model.stft.magnitudes(Waveforms(speech.audio.to(device), speech.lengths.to(device)))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for network in model, plain:
            signal = Spectrograms(magnitudes.requires_grad_(), frames)
            results.append([network(signal)[0].exp(), *with_gradients(network.loss(signal, texts), magnitudes)])
    assert_near(*results)


def test_wav2vec2_equals_its_stock_layers(speech):
    model, results = load_recognizer("facebook/wav2vec2-base-960h"), []
    samples, lengths = Waveforms.from_clips([speech.audio[0, :12000], speech.audio[2, :16000]])
    tuned = [module for module in model.modules() if isinstance(module, Linear)]
    assert len(tuned) == 74
    for kind in Linear, nn.Linear:
        for module in tuned:
            module.__class__ = kind
        results.append(with_gradients(model.loss(Waveforms(samples.requires_grad_(), lengths), ["GO", "NO"]), samples))
    assert_near(*(result[:1] for result in results))
    assert_near(*results, 3e-4)  # the stock layers' own gradient is this far from float64's
