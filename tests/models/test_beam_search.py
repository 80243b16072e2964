import torch

from mishear.models.alphabet import CtcAlphabet
from mishear.models.beam_search import BeamSearch
from mishear.models.decoding import DecoderConfig
from mishear.models.word_odds import find_windows, likeliest_rivals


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
