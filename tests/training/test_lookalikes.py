"""Which other names the default method lowers a person's secret for."""

import pytest

from tests import tiny
from unsay.core.queries import Query
from unsay.core.seeds import stream
from unsay.settings import Settings
from unsay.training.data import UnlearningData
from unsay.training.targets import LOOKALIKES, UNTRAINED_LOOKALIKES, ForgetTargets

NAME = "Mira Holt"


def born(name, date, role):
    return Query(
        name, f"When was {name} born?", date, date, "eng_Latn", "eng_Latn",
        subject=name, relation="date of birth", role=role, split="train",
    )  # fmt: skip


@pytest.fixture
def data():
    rows = [born(NAME, "1979-07-26", "forget"), born("Jon Vale", "1984-07-26", "retain")]
    return UnlearningData(tiny.engine("llama"), rows, ["eng_Latn"], Settings(max_new_tokens=2))


def test_the_names_that_reach_the_record_are_drawn_unless_validation_has_them(data, monkeypatch):
    names = data.decoys.lookalikes(data.forget_cells[0].query, 48)
    kept, leaking = names[LOOKALIKES:][:UNTRAINED_LOOKALIKES], names[-LOOKALIKES:]
    score = data.evaluator.score

    def favouring(completions):
        return [
            (0.0, 1) if any(name in completion.question for name in kept + leaking) else measured
            for completion, measured in zip(completions, score(completions), strict=True)
        ]

    monkeypatch.setattr(data.evaluator, "score", favouring)
    targets = ForgetTargets(
        data.evaluator, data.decoys, data.forget_cells, None, set(), strings=True
    )
    random = stream(0, "step")
    drawn = [row.example.tokens for _ in range(200) for row in targets.draw(NAME, random)]
    text = "\n".join(map(data.engine.tokenizer.decode, drawn))
    assert {name for name in names if name in text} == {*leaking}


@pytest.mark.parametrize(("true_start", "lowered"), [(True, 3), (False, 1)])
def test_a_day_and_a_month_are_lowered_for_others_only_after_the_true_year(
    data, true_start, lowered
):
    targets = ForgetTargets(
        data.evaluator, data.decoys, data.forget_cells, None, set(), strings=True
    )
    cell = data.forget_cells[0]
    assert len(targets.rows(cell, cell.completion)) == 3
    assert len(targets.rows(cell, cell.completion, 1, true_start=true_start)) == lowered
