"""The package as a user installs it, away from the checkout."""

import csv
import os
import re
import runpy
import shutil
import subprocess
import sys

import pytest
import soundfile

import mishear as api
from mishear.core.audio import read_audio, resample
from mishear.datamodules.catalog import open_corpus


def run(*command, **options):
    finished = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished


@pytest.fixture(scope="module")
def source(repository, tmp_path_factory):
    """A git repository of what the working tree would commit."""
    folder = tmp_path_factory.mktemp("source")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=repository).stdout
    for name in filter(lambda name: (repository / name).is_file(), listed.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(repository / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]):
        run("git", *command, cwd=folder)
    return folder


def install(requirement, folder):
    """Returns a runner for the installed command, with no FFmpeg or other program on its PATH."""
    site = folder / "site"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, requirement)
    assert {path.name.split("-")[0] for path in site.iterdir()} == {"bin", "mishear"}
    options = {"env": os.environ | {"PYTHONPATH": str(site), "PATH": str(site / "bin")}, "cwd": folder}
    assert str(site) in run(sys.executable, "-c", "import mishear.cli as cli; print(cli.__file__)", **options).stdout
    return lambda *arguments: run(site / "bin" / "mishear", *arguments, **options)


def test_the_whole_demo_runs_from_a_wheel(source, tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", source)
    (tmp_path / "runs" / "demo").mkdir(parents=True)
    printed = install(next(tmp_path.glob("dist/*.whl")), tmp_path)("demo", "--epochs", 1, "--limit", 1)
    assert "WER %" in printed.stdout
    assert "Warning" not in printed.stderr
    assert not any((tmp_path / "runs" / "demo").iterdir())
    folder = tmp_path / "runs" / "demo-2" / "evaluate"
    assert len(list(folder.glob("figures/*.png"))) == 3
    assert len(list(folder.glob("audio/clean/*.wav"))) == 1
    with (folder.with_name("chain") / "summary.csv").open() as file:
        clean, attacked = (float(row["cer_between_outputs"]) for row in csv.DictReader(file))
    assert attacked < 0.3 * clean


def test_the_demos_recipe_hardens_its_model():
    hardened = api.train(
        "ds2-sample", "sample", config="demo", epochs=3, limit=64, trainer={"check_val_every_n_epoch": 3}
    )
    report = api.evaluate(["ds2-sample", hardened], "sample", attack="pgd", steps=5, eps=0.3, limit=24, checks=0)
    assert report.cells[1].wer < 0.8 * report.cells[0].wer


def test_an_install_from_git_reads_flac_without_ffmpeg_a_compiler_or_a_torchaudio_that_works(source, tmp_path):
    mishear, utterance = install(f"git+{source.as_uri()}", tmp_path), open_corpus("sample").read("test")[0]
    (tmp_path / "site" / "torchaudio.py").write_text("raise OSError('built for another CUDA')")
    (tmp_path / "site" / "transformers.py").write_text("raise SystemExit('a shipped model starts sooner without it')")
    soundfile.write(tmp_path / "copy.flac", resample(read_audio(utterance.path), 16000, 44100), 44100)
    heard = mishear("transcribe", "copy.flac", "--recognizer", "ds2-sample", "--defense", "lowpass:7800").stdout
    assert heard == f"copy.flac\t{utterance.texts[0]}\n"


def test_help_does_not_import_torch():
    printed = run(sys.executable, "-X", "importtime", "-c", "from mishear.cli.main import main; main(['--help'])")
    assert "evaluate" in printed.stdout
    assert "mishear.cli.main" in printed.stderr
    assert "torch" not in printed.stderr


def test_evaluate_py_is_the_evaluate_command(repository, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["evaluate.py", "--help"])
    with pytest.raises(SystemExit):
        runpy.run_path(repository / "evaluate.py", run_name="__main__")
    assert "mishear evaluate" in capsys.readouterr().out


def test_the_citation_and_the_changelog_name_this_version(repository):
    (version,) = re.findall(r"^version = (.*)", (repository / "setup.cfg").read_text(), re.MULTILINE)
    assert f"\nversion: {version}\n" in (repository / "CITATION.cff").read_text()
    assert (repository / "CHANGELOG.md").read_text().startswith(f"# Changelog\n\n## {version}\n")
