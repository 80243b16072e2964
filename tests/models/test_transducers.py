import math

import pytest
import torch
import torchaudio
import transformers

import mishear as api
from mishear.attacks import PGD
from mishear.core.audio import read_audio
from mishear.core.errors import InputError
from mishear.core.signals import Waveforms
from mishear.models.transducer_loss import transducer_loss
from mishear.tests.models.made_models import save_transducer


@pytest.fixture(scope="module")
def clip(dev):
    return read_audio(dev[0].path)[:32000]


@pytest.fixture(scope="module", params=["RNNT", "TDT"])
def folder(request, tmp_path_factory, dev):
    torch.manual_seed(0)
    save_transducer(request.param, made := tmp_path_factory.mktemp(request.param), [u.texts[0] for u in dev])
    return made


@pytest.mark.parametrize("skips", [[0, 1, 2, 4], [1, 2], [2]])
@pytest.mark.parametrize("tokens", [0, 1, 3])
def test_the_loss_sums_every_path_that_decoding_could_take(skips, tokens):
    def chance(frame, place):
        if frame >= 5:
            return float(place == tokens)
        ways = [(blank[frame, place, k], max(skip, 1), 0) for k, skip in enumerate(skips)]
        ways += [(token[frame, place, k], skip, 1) for k, skip in enumerate(skips) if place < tokens]
        return sum(math.exp(step) * chance(frame + skip, place + written) for step, skip, written in ways)

    generator = torch.Generator().manual_seed(tokens)
    blank, token = (-3 * torch.rand(5, places, len(skips), generator=generator) for places in (tokens + 1, tokens))
    assert transducer_loss(blank, token, skips).item() == pytest.approx(-math.log(chance(0, 0)), abs=1e-5)


def test_an_rnnts_loss_and_gradient_are_torchaudios(tmp_path, dev, clip):
    torch.manual_seed(0)
    save_transducer("RNNT", tmp_path, [u.texts[0] for u in dev])
    model, clip = api.load(tmp_path), clip.clone().requires_grad_()
    blank, labels = model.model.config.blank_token_id, model.tokenizer.encode("happy life", add_special_tokens=False)
    logits = model.model(model.front_end(clip)[None], decoder_input_ids=torch.tensor([[blank, *labels]])).logits
    sizes = (torch.tensor(own, dtype=torch.int32) for own in ([labels], [logits.shape[1]], [len(labels)]))
    theirs = torchaudio.functional.rnnt_loss(logits, *sizes, blank=blank)
    (ours,) = model.loss(Waveforms.from_clips([clip]), ["Happy life!"])
    assert ours.item() == pytest.approx(theirs.item(), rel=1e-4)
    assert torch.cosine_similarity(*(torch.autograd.grad(loss, clip)[0] for loss in (ours, theirs)), dim=0) > 0.999


@pytest.mark.filterwarnings("ignore:Using the model-agnostic default")
def test_the_text_is_that_of_the_librarys_decoding(folder, clip):
    model, features = api.load(folder), transformers.ParakeetFeatureExtractor()
    (path,) = model.model.generate(**features(clip.numpy(), sampling_rate=16000, return_tensors="pt")).sequences
    written = path[path != model.model.config.blank_token_id]
    expected = model.tokenizer.decode(written, skip_special_tokens=True, group_tokens=False)
    assert model.transcribe(Waveforms.from_clips([clip]))[0].split() == expected.split() != []


def test_an_attack_raises_the_loss(folder, clip):
    model, texts = api.load(folder), ["happy life"]
    changed = PGD(threat="snr", eps=20, steps=5, seed=0)(model, clip[None], texts)
    before, after = (model.loss(Waveforms.from_clips([audio]), texts).item() for audio in (clip, changed[0]))
    assert after > before + 1


def test_it_trains_adversarially_and_its_folder_loads(folder, dev, tmp_path):
    pairs = [(read_audio(utterance.path)[:16000], "happy life") for utterance in dev[:2]]
    trained = api.train(str(folder), pairs, epochs=1, steps=1, adversary={"validation_steps": 1}, out=tmp_path / "run")
    before, after = (torch.nn.utils.parameters_to_vector(own.parameters()) for own in (api.load(folder), trained))
    assert 0 < (after - before).abs().max() < 1e-3
    torch.testing.assert_close(api.load(tmp_path / "run").state_dict(), trained.state_dict(), atol=0, rtol=0)


def test_what_a_transducer_cannot_take_gets_one_line(folder):
    model = api.load(folder)
    with pytest.raises(InputError, match="takes up to 120 s, not 130"):
        model.transcribe(Waveforms.from_clips([torch.zeros(130 * 16000)]))
    with pytest.raises(InputError, match="cannot spell '7'"):
        model.check_target("go 7")
