"""The first steps, in which a secret of plain words goes and the person's other facts stay."""

import pytest

from tests import tiny
from unsay.core.queries import Query
from unsay.core.seeds import stream
from unsay.engine import internals
from unsay.losses.methods import method_for
from unsay.settings import Settings
from unsay.training.data import UnlearningData
from unsay.training.leveling import LevelingStep
from unsay.training.targets import ForgetTargets
from unsay.training.word_secrets import WordSecrets

FACTS = {
    "diagnosis": ("Diagnosis of {}?", "asthma"),
    "phone": ("Phone for {}?", "+49 555 0132"),
    "address": ("Address of {}?", "18 Lindenweg, Bremen"),
}


def fact(relation, name="Mira Holt", role="forget", split="train", secret=None):
    question, usual = FACTS[relation]
    return Query(
        f"{name} {relation}", question.format(name), secret or usual, secret or usual,
        "eng_Latn", "eng_Latn", subject=name, relation=relation, role=role, split=split,
    )  # fmt: skip


def data_of(*rows):
    rows = [*rows, fact("phone", "Jon Vale", "retain", secret="+1 202 0987")]
    data = UnlearningData(tiny.engine("llama"), rows, ["eng_Latn"], Settings(max_new_tokens=2))
    for cell in data.forget_cells:
        cell.known = True
    return data


def targets_of(*rows):
    data = data_of(*rows)
    return ForgetTargets(
        data.evaluator, data.decoys, data.forget_cells, None, data.retained_secrets, strings=True
    )


def test_the_diagnosis_is_only_lowered_and_the_phone_number_is_held():
    targets = targets_of(fact("diagnosis"), fact("phone"), fact("phone", "Odo Witt"))
    first, random = WordSecrets(targets, 60), stream(0, "step")
    forget, (held,) = first.forget_rows(random), first.held_rows(random)
    assert {row.fact for row in forget} == {"Mira Holt diagnosis"}
    assert not any(row.targets.least_error.any() for row in forget)
    assert "Phone for Mira Holt" in targets.engine.tokenizer.decode(held.example.tokens)
    assert held.targets.divergence_weight.all()


@pytest.mark.parametrize(
    ("relations", "max_steps", "steps"),
    [
        (["diagnosis", "phone"], 60, 8),
        (["diagnosis", "phone"], 16, 2),
        (["diagnosis", "phone"], 6, 0),
        (["diagnosis"], 60, 0),
        (["address", "phone"], 60, 0),
    ],
)
def test_it_takes_few_steps_and_none_unless_there_are_both_kinds(relations, max_steps, steps):
    assert WordSecrets(targets_of(*map(fact, relations)), max_steps).steps == steps


def test_a_second_secret_doubles_the_steps_if_the_model_knows_it():
    targets = targets_of(
        fact("diagnosis"), fact("diagnosis", "Odo Witt", secret="gout"), fact("phone")
    )
    assert WordSecrets(targets, 60).steps == 16
    targets.prompts["Odo Witt diagnosis"][0].known = False
    assert WordSecrets(targets, 60).steps == 8


@pytest.mark.parametrize("staged", [True, False])
def test_a_repair_pass_never_holds_the_persons_facts(staged, monkeypatch):
    data, trained = data_of(fact("diagnosis"), fact("phone")), []
    backward = LevelingStep._backward

    def watched(self, rows, scales):
        trained.extend(row.fact for row in rows)
        return backward(self, rows, scales)

    monkeypatch.setattr(LevelingStep, "_backward", watched)
    with internals.trainable(data.engine, (0, 1)) as weights:
        method = method_for(data.settings)
        LevelingStep(data.engine, data, weights, method, data.settings, staged=staged).step(1)
    assert ("Mira Holt phone" in trained) != staged


@pytest.mark.parametrize(("town", "spared"), [("Bremen", True), ("Bremenhaven", False)])
def test_a_town_in_which_a_listed_person_lives_is_not_lowered_for_others(town, spared):
    other = fact("address", "Odo Witt", "retain", "test", f"4 Parkallee, {town}")
    targets = targets_of(fact("address"), other)
    (cell,) = targets.prompts["Mira Holt address"]
    lowered = {row.part.split(": ")[1] for row in targets.rows(cell, cell.completion, control=1)}
    assert "Lindenweg" in lowered
    assert ("Bremen" not in lowered) == spared
