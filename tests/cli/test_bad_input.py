"""A user's mistake gets one line that names it, status 2, and no run folder."""

import pytest

EITHER = [
    (["--data", "nowhere"], "nowhere"),
    (["--data", "empty"], "no audio file in it has a .txt"),
    (["--data", "librispeech/dev-dirty"], "dev-dirty"),
    (["--recognizer", "ds2-an5"], "ds2-an5"),
    (["--recognizer", "corpus"], "is a folder"),
    (["--recognizer", "junk.safetensors"], "junk.safetensors is a damaged"),
    (["--recognizer", "junk.ckpt"], "junk.ckpt is damaged"),
    (["--config", "nothing"], "nothing"),
    (["--config", "typo.yaml"], "epz"),
    (["--config", "nested-typo.yaml"], "batch_sise"),
    (["--config", "broken.yaml"], "broken.yaml"),
    (["--config", "empty-seed.yaml"], "seed has no value"),
    (["--bogus", "1"], "--bogus"),
    (["--attack", "pdg"], "pdg"),
    (["--threat", "l7"], "l7"),
    (["--attack", "fgsm", "--steps", "9"], "fgsm takes one step"),
    (["--eps", "-0.1"], "eps must be at least 0"),
    (["--eps", ".nan"], "eps"),
    (["--eps", "1e40"], "eps must be at most"),
    (["--eps", "0,1"], "0,1"),
    (["--steps", "0"], "steps must be at least 1"),
    (["--steps", "2.5"], "2.5"),
    (["--step_size", "0"], "step_size"),
    (["--limit", "0"], "limit"),
    (["--seed", "-1"], "seed"),
    (["--loader.batch_size", "0"], "batch_size"),
    (["--trainer.precision", "bf17"], "bf17"),
    (["--trainer.precision", "bf16-true"], "precision"),
    (["--trainer.accelerator", "abacus"], "abacus"),
    (["--trainer.devices", "0"], "devices"),
    (["--trainer.num_nodes", "2"], "torchrun or srun"),
    (["--out", "junk.ckpt"], "is a file"),
    (["--out", "junk.ckpt/run"], "junk.ckpt"),
    (["--out", "corpus"], "not empty"),
]
TRAIN = [
    (["--attack", "minimal"], "untargeted attack with a budget"),
    (["--attack", "auto"], "one of pgd, fgsm, apgd, momentum, adam, noise"),
    (["--epochs", "0"], "max_epochs"),
    (["--config", "empty-epochs.yaml"], "max_epochs has no value"),
    (["--trainer.limit_train_batches", "0.1"], "limit_train_batches"),
    (["--validation", "corpus/../corpus/manifest.csv"], "both the training and the validation"),
    (["--optimizer.lr", "-1"], "optimizer.lr"),
    (["--adversary.clean_share", "1.5"], "clean_share"),
    (["--augment.speed", "2"], "augment.speed"),
    (["--network.hidden_size", "0"], "hidden_size"),
    (["--network.rnn_type", "transformer"], "transformer"),
    (["--recognizer", "ds2-an4", "--network.hidden_size", "99"], "network.hidden_size"),
    (["--trainer.accumulate_grad_batches", "0"], "accumulate_grad_batches"),
    (["--resume", "--out", "corpus"], "not empty"),
]
EVALUATE = [
    (["--target", "gate 7"], "'7'"),
    (["--target", "A B " * 60], "needs 239 frames"),
    (["--target", "R&D"], "'&'"),
    (["--target", "#1"], "'#'"),
    (["--target", "???"], "no words"),
    (["--config", "adversarial"], "recipe for mishear train"),
    (["--split", "dev"], "dev"),
    (["--step_size", "0.1"], "needs --attack pgd"),
    (["--restarts", "2"], "no --restarts, which needs"),
    (["--attack", "cw"], "give a --target"),
    (["--attack", "noise", "--threat", "unbounded"], "adam, cw, qin, minimal"),
    (["--attack", "universal"], "give --fit_data"),
    (["--attack", "universal", "--fit_data", "corpus/manifest.csv"], "both the fitted and the scored"),
    (["--fit_data", "sample"], "needs --attack universal"),
    (["--defense", "jpeg"], "unknown defense 'jpeg'"),
    (["--defense", "mp3:33"], "no rate of 33"),
    (["--defense", "lowpass:4k"], "as in lowpass:4000"),
    (["--defense", "quantize:nan"], "finite"),
    (["--defense", "mp3", "--threat", "relative-spectrogram"], "use relative-audio"),
    (["--through", "room", "--threat", "relative-spectrogram"], "use relative-audio"),
    (["--survive", "room:9"], "RT60"),
    (["--through", "smooth"], "unknown channel"),
    (["--defense", "downsample:7999"], "multiple of 25"),
    (["--draws", "0"], "draws"),
    (["--checks", "-1"], "checks"),
    (["--beam", "0"], "beam"),
    (["--lm", "gone.arpa"], "gone.arpa"),
    (["--lm", "junk.ckpt"], "ARPA"),
    (["--lm_weight", "2"], "need --lm"),
]


@pytest.fixture
def command(manifest, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {
        "junk.safetensors": "junk",
        "junk.ckpt": "junk",
        "typo.yaml": "epz: 0.1",
        "nested-typo.yaml": "loader:\n  batch_sise: 2",
        "empty-seed.yaml": "seed:",
        "empty-epochs.yaml": "trainer:\n  max_epochs:",
        "broken.yaml": "eps: [0.1",
    }.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "empty").mkdir()
    common = ["--data", manifest, "--out", "run"]
    return {"train": ["train", *common], "evaluate": ["evaluate", "--recognizer", "ds2-an4", *common]}


@pytest.mark.parametrize(
    ("name", "mistake", "cause"),
    [("train", *case) for case in EITHER + TRAIN] + [("evaluate", *case) for case in EITHER + EVALUATE],
)
def test_a_bad_option(refused, command, tmp_path, name, mistake, cause):
    before = set(tmp_path.rglob("*"))
    assert cause in refused(*command[name], *mistake)
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("name", ["train", "evaluate"])
@pytest.mark.parametrize(
    ("suffix", "content", "cause"),
    [
        (".wav", None, "no such"),
        (".wav", "junk", "cannot read"),
        (".txt", None, "no such"),
        (".txt", "R ж", "cannot spell"),
        (".txt", "A" * 900, "frames"),
    ],
)
def test_a_bad_utterance(refused, command, manifest, utterances, tmp_path, name, suffix, content, cause):
    path = manifest.with_name(utterances[2].id + suffix)
    path.unlink()
    if content is not None:
        path.write_text(content, encoding="utf-8")
    line = refused(*command[name])
    assert cause in line
    assert utterances[2].id in line
    assert not (tmp_path / "run").exists()


def test_unknown_commands_and_missing_options(refused):
    assert "'trian'" in refused("trian")
    assert "data" in refused("train", "--out", "run")
    assert "recognizer" in refused("transcribe", "a.wav")


def test_transcribe_names_a_bad_file_before_it_prints_anything(refused, utterances):
    assert "gone.wav" in refused("transcribe", utterances[0].path, "gone.wav", "--recognizer", "ds2-an4")
