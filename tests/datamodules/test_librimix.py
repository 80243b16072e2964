import csv
import shutil

import numpy as np
import pytest
import soundfile
import torch
from scipy.signal import resample_poly

from mishear.core.audio import read_audio
from mishear.core.errors import InputError
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.mixing.fresh_mixtures import FreshMixtures, MixingConfig
from mishear.datamodules.mixing.options import MixtureOptions
from mishear.datamodules.mixing.pairing import mix_speakers
from mishear.datamodules.mixtures import MixtureDataModule
from mishear.scoring.distortion import snr_db

STEP = 1 / 32768
FIRST = "237-126133-0008_2830-3979-0002"


@pytest.fixture
def read(librispeech):
    def read(data, speakers=2, **options):
        options = MixtureOptions(**{"librispeech": str(librispeech)} | options)
        module = MixtureDataModule(open_corpus(str(data), options), speakers=speakers, options=options)
        return {utterance.id: utterance for utterance in module.speech("test").utterances}

    return read


@pytest.fixture
def rows(recipe):
    return list(csv.DictReader(recipe.read_text().splitlines()))[:3]


@pytest.fixture
def table(tmp_path):
    def write(rows, **dialect):
        with (tmp_path / "recipe.csv").open("w", newline="", encoding="utf-8-sig") as file:
            writer = csv.DictWriter(file, rows[0], **dialect)
            writer.writeheader()
            writer.writerows(rows)
        return tmp_path / "recipe.csv"

    return write


@pytest.fixture
def moved(libri2mix, tmp_path):
    return shutil.copytree(libri2mix, tmp_path / "elsewhere", copy_function=shutil.copyfile) / "wav16k" / "max"


def scaled_sources(row, librispeech):
    return [soundfile.read(librispeech / row[f"source_{n}_path"])[0] * float(row[f"source_{n}_gain"]) for n in (1, 2)]


def test_a_recipe_gives_the_official_files_within_one_step(read, recipe, libri2mix):
    official, mixed = read(libri2mix), read(recipe)
    assert (len(official), len(mixed)) == (3, 60)
    for name, utterance in official.items():
        torch.testing.assert_close(mixed[name].mixture.render(), utterance.mixture.render(), atol=STEP, rtol=0)
        assert mixed[name].texts == utterance.texts
    assert official[FIRST].texts[0] == "ASKED PHRONSIE WITH HER LITTLE FACE CLOSE TO POLLY'S OWN"


@pytest.mark.parametrize("part", ["../..", "..", ".", "test", "test/mix_clean", "metadata/mixture_test_mix_clean.csv"])
def test_a_moved_folder_loads_from_any_level(read, moved, part):
    assert read((moved / part).resolve())[FIRST].path == moved / "test" / "mix_clean" / f"{FIRST}.wav"


@pytest.mark.parametrize("folder", ["s1", "s2", "mix_clean"])
def test_a_deleted_file_is_named(read, moved, folder):
    (moved / "test" / folder / f"{FIRST}.wav").unlink()
    with pytest.raises(InputError, match=f"{folder}/{FIRST}.wav"):
        read(moved)


def test_max_mode_keeps_the_longer_speaker_and_min_mode_is_refused(read, moved, rows, librispeech):
    lengths = list(map(len, scaled_sources(rows[0], librispeech)))
    assert len(read(moved)[FIRST].mixture.render().audio) == max(lengths) > min(lengths)
    with pytest.raises(InputError, match="`min` mode, which cuts"):
        read(shutil.copytree(moved, moved.with_name("min")) / "test")
    assert read(moved.parent)[FIRST].path.is_relative_to(moved)
    for path in moved.glob("test/*/*.wav"):
        soundfile.write(path, soundfile.read(path, frames=min(lengths) // 2)[0], 16000)
    with pytest.raises(InputError, match="shorter than its speech"):
        read(moved)


def test_transcripts_are_found_beside_the_mixtures_or_asked_for(read, libri2mix, moved, librispeech):
    assert len(read(libri2mix, librispeech=None)) == len(read(moved, librispeech=str(librispeech / "test-clean"))) == 3
    with pytest.raises(InputError, match="give LibriSpeech's folder as --librispeech"):
        read(moved, librispeech=None)
    with pytest.raises(
        InputError, match=r"mixture 121-121726-0006_\S+ has no transcript.*does not list 121-121726-0006"
    ):
        read(moved, librispeech=str(librispeech / "dev-clean"))


def test_an_8_khz_recipe_equals_a_folder_generated_at_8_khz(read, rows, table, librispeech, tmp_path):
    sources = [resample_poly(source, 8000, 16000) for source in scaled_sources(rows[0], librispeech)]
    sources = [np.pad(source, (0, max(map(len, sources)) - len(source))) for source in sources]
    split = tmp_path / "wav8k" / "max" / "test"
    for folder, samples in zip(("s1", "s2", "mix_clean"), (*sources, sum(sources)), strict=True):
        (split / folder).mkdir(parents=True)
        soundfile.write(split / folder / f"{FIRST}.wav", samples, 8000)
    stored, mixed = read(split)[FIRST], read(table(rows), mix_rate=8000)[FIRST]
    torch.testing.assert_close(mixed.mixture.render(), stored.mixture.render(), atol=2 * STEP, rtol=0)


def test_three_speakers_are_mixed_and_need_a_separator_to_match(read, rows, table):
    third = {f"source_3_{key}": rows[1][f"source_1_{key}"] for key in ("path", "gain")}
    path = table([rows[0] | third])
    (utterance,) = read(path, speakers=3).values()
    audio, sources = utterance.mixture.render()
    assert len(sources) == len(set(utterance.texts)) == 3
    torch.testing.assert_close(audio, sources.sum(dim=0), atol=3 * STEP, rtol=0)
    with pytest.raises(InputError, match=r"3 speaker\(s\) and the separator has 2"):
        read(path)


def test_wham_noise_is_the_recipes_first_channel_repeated_with_a_crossfade(read, rows, table, tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.01, (20000, 2)).astype("float32")
    (tmp_path / "wham" / "tt").mkdir(parents=True)
    soundfile.write(tmp_path / "wham" / rows[0]["noise_path"], noise, 16000, "FLOAT")
    path = table(rows[:1])
    noisy, clean = read(path, noise=str(tmp_path / "wham"))[FIRST].mixture.render(), read(path)[FIRST].mixture.render()
    window, first = np.hanning(16001), noise[:, 0]
    expected = first
    while len(expected) < len(clean.audio):
        joint = expected[-8001:] * window[8000:] + first[:8001] * window[:8001]
        expected = np.concatenate([expected[:-8001], joint, first[8001:]])
    expected = expected[: len(clean.audio)] * float(rows[0]["noise_gain"])
    np.testing.assert_allclose(noisy.audio - clean.audio, expected, atol=1.01 * STEP)
    assert torch.equal(noisy.sources, clean.sources)


@pytest.mark.parametrize(("from_recipe", "name"), [(True, "bus.FLAC"), (False, "bus.caf")])
def test_any_folder_of_noise_is_added_at_the_asked_snr(read, rows, table, libri2mix, tmp_path, from_recipe, name):
    (tmp_path / "noise" / "street").mkdir(parents=True)
    soundfile.write(tmp_path / "noise" / "street" / name, np.random.default_rng(0).normal(0, 0.2, 9000), 44100)
    data = table(rows) if from_recipe else libri2mix
    noisy = read(data, noise=str(tmp_path / "noise"), noise_snr=5.0)[FIRST].mixture.render()
    assert snr_db(noisy.sources.sum(dim=0), noisy.audio) == pytest.approx(5.0, abs=0.02)


def test_a_generated_noisy_mixture_is_read_from_mix_both(read, moved):
    shutil.copytree(moved / "test" / "s1", moved / "test" / "mix_both")
    audio, sources = read(moved / "test" / "mix_both")[FIRST].mixture.render()
    assert torch.equal(audio, sources[0])


def test_a_recipe_saved_by_a_spreadsheet_gives_the_same_mixtures(read, rows, table):
    expected = read(table(rows))
    local = [
        {key: cell.replace(".", ",") if "gain" in key else cell.replace("/", "\\") for key, cell in row.items()}
        for row in rows
    ]
    path = table(local, delimiter=";")
    path.write_text("sep=;\n" + path.read_text("utf-8-sig"))
    for name, utterance in read(path).items():
        assert torch.equal(utterance.mixture.render().audio, expected[name].mixture.render().audio)


def test_every_mixture_without_a_transcript_is_counted(read, rows, table):
    unknown = [row | {"source_2_path": f"test-clean/1/2/1-2-000{n}.flac"} for n, row in enumerate(rows[1:])]
    with pytest.raises(InputError, match=r"2 of 3 utterances cannot be used \(2 without a transcript\)"):
        read(table([rows[0], *unknown]))


@pytest.mark.parametrize("gain", ["", "loud", "nan", "-1"])
def test_a_bad_gain_is_named(read, rows, table, gain):
    with pytest.raises(InputError, match=f"source_2_gain of {FIRST}"):
        read(table([rows[0] | {"source_2_gain": gain}]))


def test_any_corpus_is_paired_across_speakers_at_similar_levels(an4):
    mixtures = mix_speakers(open_corpus(str(an4)).read("test"), 2, MixtureOptions())
    paths = [path for utterance in mixtures for path in utterance.mixture.sources]
    assert len(paths) == len(set(paths)) >= 126
    assert all(len({path.parent for path in utterance.mixture.sources}) == 2 for utterance in mixtures)
    for path, source in zip(mixtures[0].mixture.sources, mixtures[0].mixture.render().sources, strict=True):
        assert -33.01 < 10 * (source.square().sum() / len(read_audio(path))).log10() < -24.99


def test_training_mixtures_are_fresh_each_step_and_the_same_each_run(librispeech):
    utterances = open_corpus(str(librispeech / "train-clean-5")).read("test")
    first, second = (FreshMixtures(utterances, 2, MixingConfig(seconds=1.0, batch_size=3), seed=0) for _ in range(2))
    batches = [first[key] for key in [(0, 0), (0, 1), (1, 0)]]
    assert len({row.numpy().tobytes() for batch in batches for row in batch.audio}) == 9
    assert torch.equal(second[1, 0].sources, batches[2].sources)
    assert batches[0].sources.shape == (3, 2, 16000)
    assert torch.equal(batches[0].audio, batches[0].sources.sum(dim=1))
