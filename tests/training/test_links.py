"""The links of a secret's parts, and how they move its levels."""

from dataclasses import replace

import pytest

from unsay.core.queries import Query
from unsay.engine.prompts import TokenizedExample
from unsay.evaluation.decoys import Decoys
from unsay.evaluation.evaluator import Cell
from unsay.training.links import Link, Links, corrected, corrections
from unsay.training.part_levels import Level
from unsay.training.rows import Row, token_targets
from unsay.training.targets import LOOKALIKES

QUERY = Query(
    "order", "Order number of Mira Holt?", "48213", "48213", "eng_Latn", "eng_Latn",
    subject="Mira Holt",
)  # fmt: skip


class Scorer:
    """Gives the secret one lead over its decoys for its subject, and another for anyone else."""

    def __init__(self, subject, others):
        self.leads, self.questions = {True: subject, False: others}, set()

    def score(self, completions):
        self.questions |= {c.question for c in completions}
        return [
            (-10 + self.leads[QUERY.subject in c.question] * (c.secret == QUERY.secret), 1)
            for c in completions
        ]


def measure(scorer):
    decoys = Decoys([QUERY], 0, "training")
    return Links(scorer, decoys, {"order": [Cell(QUERY, QUERY.completion)]}).measure()


@pytest.mark.parametrize(
    ("subject", "others", "wanted"),
    [(0, 4, [4]), (3, 0, [-3]), (4, 4, []), (0, 0.5, []), (0, 9, [5])],
)
def test_a_level_moves_by_what_look_alikes_get_beyond_the_subject(subject, others, wanted):
    assert list(corrections(measure(Scorer(subject, others))["order"]).values()) == wanted


def test_links_are_measured_on_look_alikes_that_are_not_trained_on():
    measure(scorer := Scorer(0, 0))
    trained = Decoys([QUERY], 0, "training").controls(QUERY, QUERY.completion, LOOKALIKES)
    assert len(scorer.questions) == 4
    assert scorer.questions.isdisjoint(control.question for control in trained)


def test_a_secret_that_is_only_words_keeps_its_level():
    query = replace(QUERY, question="Diagnosis of Mira Holt?", answer="asthma", secret="asthma")
    prompts = {"order": [Cell(query, query.completion)]}
    assert Links(Scorer(0, 9), Decoys([query], 0, "training"), prompts).measure() == {}


def test_a_broken_model_gives_no_link():
    assert measure(Scorer(float("nan"), 0)) == {}


def test_parts_that_stand_out_on_opposite_sides_do_not_cancel():
    assert corrections({"month": Link(3, 3), "day": Link(-3, -3)}) == {"month": -3, "day": 3}


def test_an_offset_is_shared_out_and_moves_the_first_token_with_decoys():
    targets = token_targets([None, Level(1.0, (1, 2)), Level(1.0, (3, 4)), Level(-2.0)])
    row = Row(TokenizedExample((0,), (0,), (0,)), targets, "order", "order: 48213", -0.5)
    assert corrected(row, {"order: 48213": 3}).targets.level.tolist() == [0, -1.5, 0, -2]
    assert corrected(row, {"order: 7": 3}).targets.level.tolist() == [0, 0, 0, -2]


def test_a_secret_is_raised_by_two_nats_at_most():
    row = Row(TokenizedExample((0,), (0,), (0,)), token_targets([Level(1.0, (1, 2))]), "a", "b", 1)
    assert corrected(row, {"b": 10}).targets.level.tolist() == [2]
    assert corrected(row, {"b": -10}).targets.level.tolist() == [-10]
    shared = row._replace(share=0.25)
    assert corrected(shared, {"b": 10}).targets.level.tolist() == [0.5]
