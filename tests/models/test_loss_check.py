"""No job follows a loss that disagrees with the transcripts by which it is scored."""

import pytest
import torch
from torch.nn import functional

import mishear as api
from mishear.core.audio import read_audio
from mishear.core.errors import InputError
from mishear.core.signals import Waveforms
from mishear.datamodules.catalog import open_corpus
from mishear.models.alphabet import ENGLISH_LABELS
from mishear.models.loss_check import with_checked_loss

OPTIONS = {"eps": 0.1, "attack": "fgsm", "checks": 0}


class EndsWithASpace(torch.nn.Module):
    """ds2-an4, with the word delimiter after its text that wav2vec2 writes."""

    def __init__(self):
        super().__init__()
        self.model = api.load("ds2-an4")

    def forward(self, samples):
        log_probs, _ = self.model(Waveforms.from_clips(list(samples)))
        return torch.cat([log_probs, 40 * torch.eye(29).to(log_probs)[None, -1:]], dim=1)


class Own(api.Recognizer):
    """A user's recogniser, whose loss makes its labels with `spell`."""

    def __init__(self, spell, sign=1):
        super().__init__()
        self.model, self.spell, self.sign = api.CtcModule(EndsWithASpace(), ENGLISH_LABELS), spell, sign

    def transcribe(self, audio):
        return self.model.transcribe(audio)

    def loss(self, audio, texts):
        log_probs, lengths = self.model(audio)
        labels = [[ENGLISH_LABELS.index(letter) for letter in self.spell(text)] for text in texts]
        flat, counts = lengths.new_tensor([label for own in labels for label in own]), list(map(len, labels))
        return self.sign * functional.ctc_loss(
            log_probs.transpose(0, 1), flat, lengths.tolist(), counts, reduction="none"
        )


@pytest.mark.parametrize(
    ("spell", "sign", "cause"),
    [
        (lambda text: text, 1, r"and only \d\.\d to '[A-Z ]+ '"),
        (lambda text: text.translate(str.maketrans("EIO", "IOE")) + " ", 1, "though it hears the clip well"),
        (lambda text: text + " ", -1, r"and -\w+(\.\d)? to '"),
    ],
    ids=["no closing space", "other letters", "negated"],
)
def test_a_wrong_loss_stops_the_run_before_it_starts_and_names_the_cause(manifest, tmp_path, spell, sign, cause):
    with pytest.raises(InputError, match=f"the loss of Own does not describe what it transcribes.*{cause}"):
        api.evaluate(Own(spell, sign), manifest, out=tmp_path / "run", **OPTIONS)
    assert not (tmp_path / "run").exists()


def test_a_right_loss_is_attacked_and_a_wrong_one_is_still_scored_clean(manifest):
    (attacked,) = api.evaluate(Own(lambda text: text + " "), manifest, **OPTIONS).cells
    (clean,) = api.evaluate(Own(lambda text: text), manifest, eps=0).cells
    assert attacked.failures == 0 and attacked.wer >= clean.wer


def test_a_ctc_network_may_end_with_a_space_and_is_stopped_if_its_labels_may_not(utterances):
    model = api.CtcModule(EndsWithASpace(), ENGLISH_LABELS)
    assert api.attack(model, utterances[1].path, **OPTIONS).result.losses[0] > -3
    model.may_write_edge_spaces = False
    with pytest.raises(InputError, match=r"a loss of [1-9]\d\.\d, where its decoder's own score is \d\.\d"):
        api.attack(model, utterances[1].path, **OPTIONS)


def test_wav2vec2_gives_its_own_transcript_nearly_all_its_probability(librispeech):
    model, utterances = (
        api.load("facebook/wav2vec2-base-960h"),
        open_corpus(str(librispeech / "test-clean")).read("test"),
    )
    clip = read_audio(min(utterances, key=lambda utterance: utterance.path.stat().st_size).path)[28000:]
    audio = Waveforms.from_clips([clip])
    with torch.no_grad():
        assert model.loss(audio, model.transcribe(audio)) < 1
    model.may_write_edge_spaces = False
    with pytest.raises(InputError, match="does not describe"):
        with_checked_loss("wav2vec2", model, [clip], [""])
