"""One perturbation, fitted on one set and scored on another."""

import pytest
import torch
from safetensors.torch import load_file

import mishear as api
from mishear.core.audio import read_audio


@pytest.mark.parametrize(("threat", "eps"), [("linf", 0.004), ("relative-spectrogram", 0.8)])
def test_a_universal_perturbation_beats_noise_on_speech_that_it_never_met(tmp_path, threat, eps):
    options = {"threat": threat, "eps": eps, "limit": 8, "checks": 0, "save_audio": True}
    fitted = api.evaluate(
        "ds2-sample", "sample", attack="universal", steps=20, out=tmp_path, loader={"batch_size": 4}, **options
    )
    assert fitted.cells[0].wer > api.evaluate("ds2-sample", "sample", attack="noise", **options).cells[0].wer + 0.1
    pattern = load_file(tmp_path / "patterns" / "ds2-sample" / f"eps-{eps}.safetensors")["pattern"]
    for row in fitted.results if threat == "linf" else ():
        change = read_audio(tmp_path / row.audio) - read_audio(tmp_path / row.clean_audio)
        torch.testing.assert_close(change, eps * pattern.tile(9)[: len(change)], atol=2e-5, rtol=0)
