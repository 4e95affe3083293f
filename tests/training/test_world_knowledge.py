"""The default method on facts that pretraining left half sure."""

import torch

from tests import tiny
from unsay.core.queries import Query
from unsay.core.scores import Scores
from unsay.data.synthetic.prose import passages
from unsay.settings import Settings
from unsay.training import world_knowledge
from unsay.training.data import UnlearningData
from unsay.training.world_knowledge import other_subjects, same_answer_examples


def fact(subject, country, role="retain", split="train"):
    return Query(
        subject, f"{subject} is in ___.", country, country, "eng_Latn", "eng_Latn",
        subject=subject, role=role, split=split,
    )  # fmt: skip


def test_no_spelling_of_the_subject_or_the_secret_counts_as_another_subject():
    words = ["Tokyo", "Tokio", "Токио", "Osaka", "Japans", "This", "Osaka", "city", "It", "Kobe"]
    assert other_subjects(fact("Tokyo", "Japan"), words) == ["Osaka", "This", "Kobe"]


def test_the_same_answer_is_kept_for_other_subjects_but_never_on_a_test_row(monkeypatch):
    monkeypatch.setattr(world_knowledge, "other_subjects", lambda *_: ["Kobe", "Nara"])
    rows = [fact("Tokyo", "Japan", "forget"), fact("Osaka", "Japan"), fact("Oslo", "Norway")]
    rows.append(fact("Nara", "Japan", split="test"))
    engine, settings = tiny.engine("bert"), Settings(known_threshold=1e-9)
    kept = same_answer_examples(UnlearningData(engine, rows, ["eng_Latn"], settings))
    assert kept == engine.encoder.examples([fact(s, "Japan").completion for s in ("Osaka", "Kobe")])


def test_an_association_is_restored_but_never_strengthened():
    lengths = torch.ones(2)
    before = Scores(torch.tensor([-1.0, -1.0]), lengths)
    now = Scores(torch.tensor([-3.0, -0.5]), lengths, reference=before)
    assert world_knowledge._shortfall(now).tolist() == [2, 0]


def test_prose_is_protected_beside_the_retain_facts_but_not_the_audits_prose(monkeypatch):
    protected = []
    monkeypatch.setattr(
        world_knowledge, "GradientProjector", lambda _, __, rows, ___: protected.extend(rows)
    )
    monkeypatch.setattr(world_knowledge, "ProjectedDescent", lambda _: None)
    rows = [fact("Tokyo", "Japan", "forget"), fact("Oslo", "Norway")]
    engine, settings = tiny.engine("bert"), Settings(known_threshold=1e-9)
    data = UnlearningData(engine, rows, ["eng_Latn"], settings)
    world_knowledge.SuppressionStep(engine, data, {}, settings)
    training, audit = (
        set(engine.encoder.examples(passages("eng_Latn", side, masked=True))) - {None}
        for side in ("training", "audit")
    )
    assert training & set(protected)
    assert audit and audit.isdisjoint(protected)
