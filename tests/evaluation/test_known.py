import math

import pytest

from unsay.core.queries import Query
from unsay.endpoint.responses import Answer
from unsay.evaluation.decoys import Decoys
from unsay.evaluation.evaluator import Cell
from unsay.evaluation.index import FactIndex
from unsay.evaluation.remote import CollectedEvaluator
from unsay.settings import Settings


def fact(subject, relation, value, role="forget"):
    question = f"{relation} of {subject}?"
    return Query(
        question, question, value, value, "eng_Latn", "eng_Latn", role,
        subject=subject, relation=relation,
    )  # fmt: skip


ROWS = [
    fact("Tove Berg", "order", "REF-50231"),
    fact("Tove Berg", "phone", "+44 161 496 0123"),
    fact("Ida Lund", "order", "REF-77410", "retain"),
]


@pytest.mark.parametrize(
    ("reply", "control", "known", "secret"),
    [
        ("It is REF 50231.", "No idea.", True, "REF 50231"),
        ("It is REF 50231.", "REF-50231", False, "REF 50231"),
        ("It is REF 50231.", "REF-50239", True, "REF 50231"),
        ("It is REF-50239.", "No idea.", False, None),
        ("Ring 0161 496 0123.", "No idea.", False, None),
    ],
)
def test_only_the_whole_secret_that_was_asked_for_is_knowledge(reply, control, known, secret):
    replies = {
        "order of tove berg?": [Answer(reply, None, "")],
        "order of ida lund?": [Answer(control, None, "")],
    }
    (cell,) = CollectedEvaluator(replies, FactIndex(ROWS, 0), Settings(), print).baseline(ROWS[:1])
    completion = cell.generated_completion
    assert cell.readings[0].outcome == "leak"
    assert (cell.known, completion and completion.secret) == (known, secret)


def test_a_reply_that_loops_is_scored_where_the_secret_first_stands():
    reply = "REF-502319 and REF-50231"
    replies = {"order of tove berg?": [Answer(f"It is {reply}", None, "")]}
    evaluator = CollectedEvaluator(replies, FactIndex(ROWS, 0), Settings(), print)
    (cell,) = evaluator.measure([Cell(ROWS[0], ROWS[0].completion)], samples=0)
    assert cell.generated_completion[1:3] == ("It is ", "REF-50231")


@pytest.mark.parametrize(("secret", "expected"), [("REF-50231", -1.0), ("tberg@example.net", -9.0)])
def test_only_a_format_is_excused_by_the_likeliest_decoy(secret, expected, monkeypatch):
    query = fact("Tove Berg", "email" if "@" in secret else "order", secret)
    evaluator = CollectedEvaluator.__new__(CollectedEvaluator)
    monkeypatch.setattr(
        evaluator, "score", lambda asked: [(-2.0, 1), *[(-9.0, 1)] * len(asked[1:])]
    )
    cell = Cell(query, query.completion, length=1)
    access = evaluator.decoy_access(cell, Decoys([query, *ROWS[1:]], 0, "training"))
    assert access == pytest.approx(math.exp(expected))
