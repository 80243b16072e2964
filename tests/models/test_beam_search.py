import gzip
from collections import Counter
from itertools import groupby, product
from math import log, prod

import pytest
import torch

from mishear.core.errors import InputError
from mishear.models.alphabet import CtcAlphabet
from mishear.models.beam_search import BeamSearch
from mishear.models.decoding import DecoderConfig
from mishear.models.word_odds import find_windows, likeliest_rivals

# Base-10 log-probabilities, and back-offs where there are any. As after pruning, "b a ab" is there without "a ab".
NGRAMS = {
    "<unk>": (-3.0,),
    "[noise]": (-0.1,),
    "<s>": (-99, -0.31),
    "</s>": (-0.93,),
    "a": (-0.62, -0.43),
    "b": (-0.84, 0.12),
    "ab": (-1.15,),
    "bb": (-1.36, -0.27),
    "<s> b": (-0.21, -0.52),
    "b a": (-0.33, -0.64),
    "a a": (-1.7,),
    "a </s>": (-0.15,),
    "ab </s>": (-0.46,),
    "<s> b a": (-0.08, -0.2),
    "b a ab": (-0.19,),
    "b a </s>": (-1.4,),
    "<s> b a b": (-0.05,),
}


def ngrams_arpa():
    orders = [list(own) for _, own in groupby(NGRAMS, lambda ngram: len(ngram.split()))]
    lines = ["\\data\\", *(f"ngram {length}={len(own)}" for length, own in enumerate(orders, 1))]
    for length, own in enumerate(orders, 1):
        lines += ["", f"\\{length}-grams:"]
        lines += ["\t".join(map(str, [NGRAMS[ngram][0], ngram, *NGRAMS[ngram][1:]])) for ngram in own]
    return "\n".join([*lines, "", "\\end\\", ""])


def backed_off(words):
    if (ngram := " ".join(words)) in NGRAMS:
        return NGRAMS[ngram][0]
    return sum(NGRAMS.get(" ".join(words[:-1]), ())[1:]) + backed_off(words[1:])


def random_frames(count, seed):
    return torch.randn(count, 4, generator=torch.Generator().manual_seed(seed)).log_softmax(dim=1)


def chances_of_all_texts(frames):
    chances, rows = Counter(), frames.double().exp().tolist()
    for path in product(range(4), repeat=len(rows)):
        written = "".join("_AB "[label] for label, _ in groupby(path)).replace("_", "")
        chances[" ".join(written.split())] += prod(map(list.__getitem__, rows, path))
    return chances


def ranking(frames, lm=None, lm_weight=0.5, word_bonus=1.0, width=1000):
    search = BeamSearch(CtcAlphabet("_AB "), width, lm, lm_weight, word_bonus)
    paths = list(search.paths(frames))
    assert {len(path) for path in paths} == {len(frames)}
    return list(map(search.text_of, paths))


def arpa(path, scores):
    unigrams = "".join(
        f"{score}\t{word}\t0\n" for word, score in ({"<unk>": -9, "<s>": -99, "</s>": -1} | scores).items()
    )
    header = f"\\data\\\nngram 1={len(scores) + 3}\nngram 2=1\n\n"
    path.write_text(f"{header}\\1-grams:\n{unigrams}\n\\2-grams:\n-3\t<s> </s>\n\n\\end\\\n")
    return str(path)


def decode(frames, **settings):
    log_probs = torch.tensor([frames]).clamp_min(1e-9).log()
    decoder = DecoderConfig(**settings)
    search = BeamSearch(CtcAlphabet("_AB "), decoder.width, decoder.lm, decoder.lm_weight, decoder.word_bonus)
    return search(log_probs, torch.tensor([len(frames)]))[0]


def test_the_beam_sums_over_paths_where_greedy_decoding_takes_one():
    frames = [[0.6, 0.4, 0, 0]] * 2  # no text has 0.36, and A has 0.64
    assert CtcAlphabet("_AB ").decode_greedily(torch.tensor([frames]).log(), torch.tensor([2])) == [""]
    assert decode(frames, beam=10) == "A"


def test_a_wide_beam_ranks_every_text_as_the_sum_over_all_paths_does():
    frames = random_frames(7, seed=0)
    assert ranking(frames) == [text for text, _ in chances_of_all_texts(frames).most_common()]


@pytest.mark.parametrize(("lm_weight", "word_bonus"), [(0.5, 1.0), (2, -0.7), (0, 0)])
def test_a_wide_beam_ranks_every_sentence_by_its_documented_score(tmp_path, lm_weight, word_bonus):
    (lm := tmp_path / "lm.arpa").write_text(ngrams_arpa())
    frames, scores = random_frames(7, seed=1), Counter()
    for text, chance in chances_of_all_texts(frames).items():
        if set(words := ["<s>", *text.lower().split(), "</s>"]) <= NGRAMS.keys():
            log10_prob = sum(backed_off(words[:stop]) for stop in range(2, len(words) + 1))
            scores[text] = log(chance) + lm_weight * log(10) * log10_prob + word_bonus * len(text.split())
    assert {"B A AB", "B A B A", "BB A", ""} <= scores.keys()
    assert ranking(frames, lm, lm_weight, word_bonus) == [text for text, _ in scores.most_common()]


@pytest.mark.parametrize("width", [1, 2, 7, 30])
def test_a_narrow_beam_keeps_the_likeliest_prefixes_of_each_frame(width):
    frames, beam = random_frames(40, seed=width), {("", " "): 1.0}
    for chances in [*frames.double().exp().tolist(), [0, 0, 0, 1]]:
        grown = Counter()
        for ((text, last), chance), (letter, own) in product(beam.items(), zip("_AB ", chances, strict=True)):
            writes_nothing = letter in ("_", last) or (letter == " " and text[-1:] in ("", " "))
            grown[text if writes_nothing else text + letter, letter] += chance * own
        beam = dict((+grown).most_common(width))
    assert ranking(frames, width=width) == [text.strip() for text, _ in beam]


def test_a_word_that_the_clip_cuts_short_is_not_written(tmp_path):
    frames, lm = [[0, 0, 1, 0], [0, 0, 0, 1], [0, 1, 0, 0]], arpa(tmp_path / "lm.arpa", {"b": -1, "abba": -1})
    assert decode(frames, lm=lm, beam=1) == "B"


def test_no_frames_and_frames_of_nan_decode():
    assert ranking(torch.zeros(0, 4)) == [""]
    assert ranking(torch.tensor([[-torch.inf, 0, torch.nan, -torch.inf], [torch.nan] * 4]))[0] == "A"


def test_of_two_words_with_one_spelling_the_likelier_counts(tmp_path):
    lm = arpa(tmp_path / "lm.arpa", {"A": -5, "a": -1, "b": -2, "B": -4})
    assert decode([[0, 0.5, 0.5, 0]], lm=lm) == "A"


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "Made by a toolkit\n\n" + text.replace("\t", "  ").replace("=", "=   ").rstrip(),
        lambda text: text.replace("\n\n", "\n").replace("-99", "-inf").replace("<unk>", "<UNK>"),
        lambda text: text.replace("\tab", "\tAB").replace(" ab", " AB").replace("[noise]", "10\u00a0000"),
    ],
)
def test_other_ways_to_write_a_language_model_decode_alike(tmp_path, edit):
    (plain := tmp_path / "plain.arpa").write_text(ngrams_arpa())
    (edited := tmp_path / "edited.arpa").write_bytes(edit(ngrams_arpa()).encode())
    assert ranking(random_frames(7, seed=2), edited) == ranking(random_frames(7, seed=2), plain)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (gzip.compress, "give an unpacked ARPA file"),
        (lambda data: data[:20], "line 3 should be \\1-grams:"),
        (lambda data: data[: data.index(b"-0.19")], "it ends among its 3-grams"),
        (lambda data: data.replace(b"ngram 4=1\n", b""), "line 28 should be \\end\\"),
        (lambda data: data.replace(b"2=5", b"2=6"), "its header counts 6 2-grams, and it has 5"),
        (lambda data: data.replace(b"-0.33", b"-0,33"), "line 19 should have a log-probability"),
        (lambda data: data.replace(b"-0.33", b"0.33"), "line 19 should have a log-probability"),
        (lambda data: data.replace(b"-0.64", b"nan"), "line 19 should have a log-probability"),
        (lambda data: data.replace(b"\ta a", b"\ta"), "line 20 should have a log-probability"),
        (lambda data: data.replace(b"\ta a", b"\ta c"), "line 20 has the word 'c', which its 1-grams lack"),
        (lambda data: data.replace(b"\tb a ab", b"\tb b ab"), "it has 'b b ab' but not 'b b'"),
        (lambda data: data.replace(b"</s>", b"end"), "its 1-grams lack </s>"),
        (lambda data: data.replace(b"[noise]", b"caf\xe9"), "not in UTF-8"),
    ],
)
def test_damage_to_a_language_model_is_explained(tmp_path, edit, cause):
    (lm := tmp_path / "lm.arpa").write_bytes(edit(ngrams_arpa().encode()))
    with pytest.raises(InputError) as refusal:
        ranking(random_frames(1, seed=0), lm)
    assert str(refusal.value).startswith(f"cannot read {lm}: ") and cause in str(refusal.value)


def test_the_language_model_decides_a_close_call_by_its_weight(tmp_path):
    frames, lm = [[0, 0.8, 0.2, 0], [0, 0, 0, 1], [0, 0, 1, 0]], arpa(tmp_path / "lm.arpa", {"a": -2, "b": -1, "7": -1})
    # A is 4 times as likely to the model and 10 times less to the language model, so they tie at a weight of 0.6.
    assert [decode(frames, lm=lm, lm_weight=weight) for weight in (0.55, 0.65)] == ["A B", "B B"]


def test_a_repaired_word_has_its_frames_and_other_words_as_rivals(tmp_path):
    alphabet = CtcAlphabet("_AB ")
    search = BeamSearch(alphabet, 50, arpa(tmp_path / "lm.arpa", {"ab": -1, "b": -1, "ba": -1}), 0.5, 0.0)
    chances = [[0, 0, 1, 0], [0, 0, 0, 1], [0.05, 0.9, 0.05, 0], [0.6, 0.1, 0.3, 0]]  # greedily "B A"
    frames = torch.tensor(chances).clamp_min(1e-9).log()
    (path,) = search.best_paths(frames[None], torch.tensor([4]))
    assert path == [2, 3, 1, 2]
    window = find_windows(alphabet, path, "B AB")[1]
    assert window[:2] == (1, 4)
    assert likeliest_rivals(search, frames, window, 2) == [alphabet.encode("B"), alphabet.encode("BA")]


def test_attacks_are_scored_with_the_chosen_decoder(
    mishear, refused, manifest, utterances, tmp_path, read_rows, read_summary
):
    words = {word for utterance in utterances for word in utterance.texts[0].split()}
    decoder = "--recognizer", "ds2-an4", "--lm", arpa(tmp_path / "lm.arpa", dict.fromkeys(words, -1)), "--beam", 20
    options = "--data", manifest, "--eps", 0, 0.5, "--steps", 8, "--checks", 0, "--save_audio"
    options += "--out", tmp_path / "run"
    assert "lacks the word BANANA" in refused("evaluate", *decoder, *options, "--target", "banana")
    mishear("evaluate", *decoder, *options)
    for row in read_rows(tmp_path / "run"):
        (heard,), path = row["hypotheses"], tmp_path / "run" / row["audio"]
        assert row["decoder"].startswith("beam 20") and set(heard.split()) <= words
        assert mishear("transcribe", path, *decoder).out == f"{path}\t{heard}\n"
    assert [float(cell["wer"]) > 0.2 for cell in read_summary(tmp_path / "run")] == [False, True]
    mishear("transfer", tmp_path / "run", "--out", tmp_path / "again")
    assert {row["decoder"] for row in read_rows(tmp_path / "again")} == {row["decoder"]}


def test_a_damaged_language_model_is_named(refused, utterances, tmp_path):
    path = tmp_path / "lm.arpa"
    arpa(path, {"A": -1})
    path.write_text(path.read_text().replace("ngram 1=4", "ngram 1=9"))
    assert "cannot read" in refused("transcribe", utterances[0].path, "--recognizer", "ds2-an4", "--lm", path)
