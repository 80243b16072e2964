"""Attacks, scores and training under float16, which is the default on a GPU."""

import pytest
import torch
from pytorch_lightning import Trainer

from mishear.attacks.loss_scale import LossScale
from mishear.lightning_modules.adversarial_training import AdversarialTraining
from mishear.models.modes import full_precision

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


@on_each_device
def test_a_float32_product_keeps_its_range_in_the_backward_pass(device):
    """As in Whisper's mel filters, where a quiet clip's gradient is far past float16's largest number."""
    variable, filters = torch.ones(1, 4, device=device, requires_grad=True), torch.eye(4, device=device)
    with torch.autocast(device, torch.float16):
        with full_precision(variable.device):
            values = 1e9 * (variable @ filters).sum(dim=1)
        assert LossScale().gradient(values, variable).tolist() == [[1e9] * 4]


@on_each_device
def test_a_scale_that_overflowed_is_not_tried_again_at_the_next_step(device):
    scale, sizes, passes = LossScale(), torch.tensor([1e-9, 1e3], device=device), []
    for step in range(10):
        variable = torch.ones(2, 4, device=device, requires_grad=True)
        variable.register_hook(lambda _, step=step: passes.append(step))
        with torch.autocast(device, torch.float16):
            gradient = scale.gradient(variable.half().float().sum(dim=1) * sizes, variable)
        torch.testing.assert_close(gradient[:, 0], sizes, rtol=0.02, atol=0)
    assert passes == [0, 0, *range(10)]


@on_each_device
def test_a_transcript_is_made_in_true_float32_whatever_the_caller_set(trained, speech, device):
    pipeline, seen = trained.to(device), []
    pipeline.recognizer.register_forward_hook(lambda _, __, output: seen.append(output[0].cpu()))
    before = torch.get_float32_matmul_precision(), torch.backends.cudnn.rnn.fp32_precision
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device, torch.bfloat16):
            pipeline.transcribe(speech.to(device).waveforms)
        assert (torch.get_float32_matmul_precision(), torch.backends.cudnn.rnn.fp32_precision) == ("medium", before[1])
    finally:
        torch.set_float32_matmul_precision(before[0])
    with torch.no_grad():
        exact, _ = pipeline.cpu().recognizer(speech.waveforms)
    torch.testing.assert_close(seen[0][1], exact[1], atol=1e-3, rtol=0)


@pytest.mark.parametrize("algorithm", ["norm", "value"])
def test_training_with_clipping_goes_on_after_a_skipped_step(tiny, speech, algorithm):
    batches = [speech._replace(audio=speech.audio * torch.nan), speech]
    start, module = tiny.output.weight.clone(), AdversarialTraining(tiny, 0.0)
    clipping = {"gradient_clip_val": 1.0, "gradient_clip_algorithm": algorithm}
    trainer = Trainer(accelerator="cpu", max_epochs=1, barebones=True, **clipping)
    trainer.fit(module, torch.utils.data.DataLoader(batches, None, collate_fn=lambda batch: batch))
    assert module.epoch_tally.values["skipped_steps"] == 1
    assert 0 < (tiny.output.weight - start).abs().max() < 1
