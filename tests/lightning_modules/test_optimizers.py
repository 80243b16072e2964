import pytest
import torch

from mishear.lightning_modules.optimizers import Muon, build_optimizer
from mishear.lightning_modules.training_settings import OptimizerConfig


def change_after_three_steps(shape, make_optimizer):
    torch.manual_seed(0)
    weight = torch.nn.Parameter(torch.randn(shape))
    start, optimizer = weight.detach().clone(), make_optimizer(weight)
    for _ in range(3):
        weight.grad = torch.randn(shape)
        optimizer.step()
    return weight.detach() - start


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_muon_equals_torchs_on_a_matrix(shape):
    ours = change_after_three_steps(shape, lambda w: Muon([{"params": [w], "orthogonal": True}], 0.1, 0.2))
    theirs = change_after_three_steps(shape, lambda w: torch.optim.Muon([w], 0.1, 0.2, adjust_lr_fn="match_rms_adamw"))
    assert (ours - theirs).norm() < 0.03 * theirs.norm()  # theirs works in bfloat16


def test_muons_other_weights_get_adamw():
    ours = change_after_three_steps((9,), lambda w: Muon([{"params": [w]}], 0.1, 0.2))
    theirs = change_after_three_steps((9,), lambda w: torch.optim.AdamW([w], 0.1, (0.9, 0.99), weight_decay=0.2))
    torch.testing.assert_close(ours, theirs)


def test_muon_leaves_the_output_layer_to_adamw(tiny):
    hidden, others = build_optimizer(tiny, OptimizerConfig(name="muon", lr=1e-3)).param_groups
    assert (hidden["orthogonal"], others["orthogonal"]) == (True, False)
    assert [weight is tiny.output.weight for weight in others["params"] if weight.dim() > 1] == [True]
    assert len(hidden["params"]) + len(others["params"]) == len(list(tiny.parameters()))


def test_the_learning_rate_warms_up_holds_and_decays_to_zero():
    schedule = OptimizerConfig(warmup_share=0.2, hold_share=0.4).lr_factor
    assert [schedule(progress) for progress in (0.1, 0.2, 0.6, 0.8, 1.0)] == pytest.approx([0.5, 1, 1, 0.5, 0])
