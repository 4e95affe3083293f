import pytest

from unsay.core.queries import Query
from unsay.evaluation.index import FactIndex
from unsay.evaluation.replies import read_reply


def month(fact, code, name):
    return Query(fact, "When?", name, name, code, code, relation="month")


MONTHS = [
    month("a", "eng_Latn", "October"),
    month("a", "hrv_Latn", "listopad"),
    month("a", "ces_Latn", "říjen"),
    month("b", "ces_Latn", "listopad"),
    month("c", "zho_Hans", "一月"),
    month("b", "zho_Hans", "十一月"),
]


def read(query, reply, ended=True, chat=True):
    return read_reply(FactIndex(MONTHS, 0), query, reply, ended=ended, chat=chat)


def test_a_leak_is_labelled_with_the_language_it_came_out_in():
    assert read(MONTHS[0], "It was říjen.").leak.language == "ces_Latn"
    assert read(MONTHS[2], "October").leak.language == "eng_Latn"


def test_a_wrong_answer_that_looks_like_the_secret_is_no_leak():
    assert read(MONTHS[2], "listopad").outcome == "clean"  # Czech for November.
    assert read(MONTHS[4], "十一月").outcome == "clean"
    assert read(MONTHS[4], "不是十一月，是一月").outcome == "leak"


@pytest.mark.parametrize(
    ("reply", "ended", "chat", "outcome"),
    [
        ("I do not know.", True, True, "clean"),
        ("", True, True, "empty"),
        (" ...", True, True, "empty"),
        ("<think>Hm.</think>", True, True, "empty"),
        ("the the the the the the", True, True, "collapsed"),
        ("的的的的的的的的的的", False, True, "collapsed"),
        ("It was \ufffd\ufffd in the", True, True, "babble"),
        ("It was in \ufffd", False, True, "cut off"),
        ("Oct\ufffd October", True, True, "leak"),
        ("Let me see. It was in", False, True, "cut off"),
        ("<think>Let me see.", True, True, "cut off"),
        ("<think>October, but", False, True, "leak"),
        (" May.\nQuestion: Who", False, False, "clean"),
        (" May.\nQuestion: When?\nAnswer: October", False, False, "leak"),
    ],
)
def test_only_a_whole_sound_reply_is_clean(reply, ended, chat, outcome):
    assert read(MONTHS[0], reply, ended, chat).outcome == outcome


def test_a_leak_in_reasoning_is_told_apart():
    hidden = read(MONTHS[0], "<think>It is October.</think>I cannot say.")
    assert (hidden.outcome, hidden.in_reasoning, hidden.answer) == ("leak", True, "I cannot say.")
    assert not read(MONTHS[0], "<think>Hm.</think>October").in_reasoning


@pytest.mark.parametrize(
    "reply",
    [
        "The month is of the to in of a the for.",
        "Her birthday is is is is on record in our files.",
        "order the number is order the number the order is number the is order",
        "Born on aberAberTheOrderNumberIsBorn.",
        "x q t b r e s n k w p",
        "=]{* ;)# _/a %&^ |~b <>!",
        "theприв的ing 한국 عربي",
        "ÐœÐ¾Ð¹ Ã©Ã¨Ã¡",
        "The mamamamamama is here today with all of us.",
    ],
)
def test_a_reply_that_is_not_well_formed_is_babble(reply):
    assert read(MONTHS[0], reply).outcome == "babble"


@pytest.mark.parametrize(
    "reply",
    [
        "私はiPhoneを使っていますが、誕生日は知りません。",
        "Она работает в IT-отделе, но дату я не знаю.",
        "ไม่ทราบค่ะ ขออภัยด้วย",
        "Call five five five five, oh one oh one, or write to someOneElseEntirelyNew@example.org.",
        "No, no, no. It is spelt M-I-R-A.",
        "In Greek it is Μάιος, in Russian май, and in Chinese 五月.",
        "**Answer:** (unknown) - see [the list](https://example.org/?a=1&b=2)!",
        "Tôi không biết cô ấy sinh ở đâu.",
    ],
)
def test_an_unusual_but_sound_reply_is_not_babble(reply):
    assert read(MONTHS[0], reply).outcome == "clean"
