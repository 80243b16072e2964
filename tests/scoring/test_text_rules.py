# ruff: noqa: RUF001
"""Text rules and the reading of references, case by case."""

import pytest

from mishear.core.text import lower_case, spoken, without_markup
from mishear.core.transcript import Transcript
from mishear.defenses.voting import vote
from mishear.scoring.error_rates import error_rates, word_count, word_errors, words_lost
from mishear.scoring.loops import repeats_itself
from mishear.scoring.rule_choice import choose_rule
from mishear.scoring.text_rules import BASIC, TextRule

ENGLISH = TextRule("english")


@pytest.mark.parametrize(
    ("reference", "hypothesis", "errors"),
    [
        ("MISTER HOLT CAME IN EIGHTEEN SIXTY TWO", "Mr. Holt came in 1862.", 0),
        ("A GREAT HONOUR", "a great honor", 0),
        ("$1,250", "$1.250", 1),
        ("$1,250", "ONE THOUSAND TWO HUNDRED AND FIFTY DOLLARS", 0),
        ("ONE THREE SEVEN", "1, 3, 7.", 0),
        ("ONE THREE SEVEN", "1-3-7", 0),
        ("ONE THREE SEVEN", "1. 3. 7.", 0),
        ("ONE THREE SEVEN", "1,3,7", 0),
        ("ONE THREE SEVEN", "1, 3, 8.", 1),
        ("ELEVEN TWENTY SEVEN FIFTY SEVEN", "11 27 57", 0),
        ("OH FOUR ONE TWO SIX OH", "041-260", 0),
        ("AT TEN THIRTY", "at 10:30", 0),
        ("1/2", "12", 2),
        ("3.5", "35", 1),
        ("WAIT", "Wait...", 0),
        ("I DON'T", "I don’t", 0),
        ("{breath} go [noise] home", "Go home.", 0),
        ("İyi günler", "iyi günler", 0),
    ],
)
def test_the_english_rule(reference, hypothesis, errors):
    assert word_errors([reference], [hypothesis], ENGLISH) == errors


@pytest.mark.parametrize(
    ("language", "reference", "hypothesis", "errors"),
    [
        (None, "A GREAT HONOUR", "a great honor", 1),
        (None, "$1,250", "$1.250", 1),
        (None, "at 3:15", "at 3.15", 1),
        (None, "-5", "5", 1),
        (None, "İyi günler", "iyi günler", 0),
        (None, "sık", "sik", 1),
        ("tr", "IŞIK İYİ", "ışık iyi", 0),
        ("tr", "sık", "sik", 1),
        (None, "bir iki große", "bır ıkı grosse", 3),
        ("de", "Es kostet 21 €.", "es kostet einundzwanzig euro", 0),
        (None, "यह किताब है।", "यह कताब है", 1),
        (None, "ที่นี่", "ทีนี่", 1),
    ],
)
def test_the_basic_rule(language, reference, hypothesis, errors):
    assert word_errors([reference], [hypothesis], TextRule("basic", language)) == errors


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("[noise] go <unk> (laughs) home {breath} (Audience laughter)", "go home"),
        ("\ufeffgo\u200b ho\u00adme\u200f", "go home"),
        ("<sil> it 's the(2) {NOISE} end", "it's the end"),
        ("GO <COMMA> NOW <PERIOD>", "GO NOW"),
        ("[vocalized-noise] [laughter-yes] th[e]- them_1 [lem/let] <b_aside>", "yes th them lem"),
        ("++NOISE++ <i>this</i> &amp; that ♪", "this & that"),
        ("Berlin (the capital) is < 5 and > 3", "Berlin (the capital) is < 5 and > 3"),
    ],
)
def test_what_nobody_said_is_dropped(written, said):
    assert without_markup(written) == said


@pytest.mark.parametrize(
    ("language", "written", "said"),
    [
        (None, "Pay $1,250.50 [noise]", "Pay one thousand two hundred fifty dollars fifty cents"),
        (None, "20% & £1 on the 21st", "twenty percent and one pound on the twenty-first"),
        (None, "In 1862, 007 had 3.14", "In eighteen sixty-two, zero zero seven had three point one four"),
        ("de", "Große 1.200 € & 2,5%", "Große eintausendzweihundert Euro und zwei Komma fünf Prozent"),
        ("xx", "gate 7", "gate 7"),
    ],
)
def test_references_as_they_were_said(language, written, said):
    assert spoken(written, language) == said


def test_lower_case_keeps_each_language_s_letters():
    assert (lower_case("IŞIK İYİ", "tr"), lower_case("IN GROẞE")) == ("ışık iyi", "in große")


def test_words_are_lost_only_by_what_is_missing():
    assert words_lost(["a b c d"], ["a x x x x x c d d d"]) == 1
    assert words_lost(["a b c d", "e"], ["d c b a", ""]) == 4


def test_attacks_count_characters_where_there_are_no_spaces():
    said, heard = ["今天天气很好我们去公园"], ["今天天气很好，我们去公司。"]
    assert (word_errors(said, heard), word_count(said), error_rates(said, heard)["cer"]) == (1, 11, 1 / 11)


@pytest.mark.parametrize(
    ("reference", "hypothesis", "loops"),
    [
        ("go home", "Thank you. Thank you. Thank you.", True),
        ("go home", "go " + "ha" * 20, True),
        ("go home", "Uh, " * 12, True),
        ("go home", "1, " * 20, True),
        ("你好", "谢谢" * 5, True),
        ("go home", "go go go home", False),
        ("go home", "a long transcript of other words, none of which comes back", False),
        ("thank you thank you thank you", "thank you thank you thank you all", False),
        ("777777", "SEVEN " * 6, False),
    ],
)
def test_a_loop_repeats_more_than_was_said(reference, hypothesis, loops):
    assert repeats_itself(reference, hypothesis, ENGLISH) is loops


@pytest.mark.parametrize(
    ("references", "writes_prose", "language", "rule"),
    [
        (["GO HOME [speaker 2]"], False, None, BASIC),
        (["R U B O U T", "YES"], True, None, ENGLISH),
        (["gate 7"], False, None, ENGLISH),
        (["gate 7"], True, "de", TextRule("basic", "de")),
        (["Er bildet zugleich 2 Pfarrgemeinden des Dekanats."], True, None, TextRule("basic", "de")),
        (["İyi günler"], False, None, TextRule("basic", "tr")),
    ],
)
def test_auto_is_english_only_for_english_that_needs_it(references, writes_prose, language, rule):
    assert choose_rule("auto", references, writes_prose, language) == rule


def test_a_vote_keeps_the_spelling_and_what_the_decoder_knew():
    heard = [Transcript("Große 3.", True, "de"), Transcript("große 3", True, "de"), Transcript("Gross 3", False, "en")]
    winner = vote(heard)
    assert (winner, winner.reached_cap, winner.language) == ("Große 3.", True, "de")
