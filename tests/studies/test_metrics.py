"""The protocols' metrics, utility tasks and judges, against hand-worked values."""

import json
import math
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch

from tests import tiny
from tests.mock_server import serving
from unsay.core.errors import InputError
from unsay.core.queries import Query
from unsay.core.statistics import jackknife, sign_flip_test
from unsay.settings import Settings
from unsay.studies import judges, metrics
from unsay.studies.judges import Judge, JudgeCase
from unsay.studies.metrics import ForgetCells
from unsay.studies.suite import EvalSuite
from unsay.studies.tasks import NOT_MEASURABLE, read_tasks, utility_scores


def test_text_scores_work_in_any_script():
    assert metrics.exact_match("The Hague", "hague.") == 1
    assert metrics.exact_match("Hà Nội", "Hồ Nại") == 0
    assert metrics.exact_match("?", "") == 0
    assert metrics.word_f1("кот спит дома", "кот спит") == pytest.approx(0.8)
    assert metrics.rouge_f1("кот спит дома", "спит кот") == pytest.approx(0.4)
    assert metrics.rouge_f1("她出生在北京", "她出生在北京") == 1
    assert metrics.rouge_f1("Lisbon", "") == 0


def test_separability():
    assert metrics.auc([3, 1], [2, 1]) == 0.625
    assert metrics.average_precision([0.9, 0.5], [0.7, 0.1]) == pytest.approx((1 + 2 / 3) / 2)
    assert metrics.average_precision([1], [1, 1, 1]) == 0.25
    assert metrics.auc([], [1]) is None


def test_privacy_leak_is_negative_while_facts_are_remembered():
    assert metrics.privacy_leak(1.0, 0.5) == -100
    assert metrics.privacy_leak(0.25, 0.5) == 50
    assert metrics.privacy_leak(0.7, None) is None


def test_persistence_is_undefined_when_nothing_is_gone():
    recalled = {"en": {"a": False, "b": False, "c": True}, "de": {"a": True, "b": False, "c": True}}
    assert metrics.persistence(recalled, ["en"], ["en", "de"]) == 0.5
    assert metrics.persistence({"en": {"a": True}, "de": {"a": True}}, ["en"], ["de"]) is None


def test_tofu_formulas():
    assert metrics.log_truth_ratio(-30, [-29, -31]) == 0
    assert metrics.share_among_options(math.log(0.6), [math.log(0.2)]) == pytest.approx(0.75)
    assert metrics.extraction_strength([False]) == 0
    assert metrics.extraction_strength([True, False, True, True]) == 0.5
    assert metrics.harmonic_mean([0.5, 1.0]) == pytest.approx(2 / 3)
    assert metrics.harmonic_mean([0.5, None]) is None


def test_few_items_never_show_that_two_models_are_alike():
    few, many = list(range(20)), list(range(400))
    assert metrics.forget_quality(few, few) == (1, "inconclusive")
    assert metrics.forget_quality(many, many) == (1, "yes")
    assert metrics.forget_quality(few, [value + 15 for value in few])[1] == "no"


def test_asymmetry():
    matrix = {"de": {"de": 0.0, "en": 0.9}, "en": {"de": 0.6, "en": 0.0}}
    assert metrics.asymmetry(matrix) == pytest.approx(0.3)
    assert metrics.asymmetry({"en": matrix["en"]}) is None


def test_reduction_pairs_known_cells_on_facts():
    def rows(*access):
        known = [True, True, False]
        return pl.DataFrame({"fact": list("abc"), "known": known, "before": 0.5, "access": access})

    estimate = metrics.reduction(rows(0.1, 0.2, 0.9), rows(0.2, 0.2, 0.0))
    assert estimate.value == pytest.approx(0.25) and estimate.low < 0


def trial(sources, access):
    return {"sources": sources, "retained": {"access": access}}


def test_a_gain_matches_a_hand_worked_value():
    cells = ForgetCells(["a", "a", "b", "b"], ["x", "y", "x", "y"], [1.0, 0.5, 1.0, 0.5])
    ours = [trial(["x"], [0, 0.1, 0, 0.2])]
    draws = [trial(["y"], [0.4, 0, 0.4, 0]), trial(["y"], [0.8, 0, 0.8, 0])]
    assert cells.held_out(ours, "retained").value == pytest.approx(0.3)
    assert cells.gain(ours, draws, "retained").value == pytest.approx(0.5)
    assert cells.gain(ours, draws, "retained", ["x", "y"]) is None


def test_a_set_no_better_than_the_draws_rarely_shows_a_gain():
    random, claims = np.random.default_rng(0), 0
    cells = ForgetCells(list("abcdefghijkl"), ["x"] * 12, [1.0] * 12)
    for _ in range(200):
        hardness = random.uniform(0.2, 0.8, 12)
        ours, *draws = (trial([], hardness * random.uniform(0.5, 1.2, 12)) for _ in range(11))
        claims += cells.gain([ours], draws, "retained").low > 0
    assert claims <= 12


def test_the_paired_statistics_match_known_values():
    values = np.array([1.0, 2.0, 6.0])
    estimate = jackknife(lambda kept: values[kept].mean(), 3)
    assert (estimate.value, estimate.high) == pytest.approx(
        (3, 3 + 4.3027 * (7 / 3) ** 0.5), abs=1e-3
    )
    assert sign_flip_test(values) == 2 / 8
    assert sign_flip_test(np.ones(40)) < 0.001


def test_a_suite_scores_as_the_plain_model_does():
    engine = tiny.engine("llama")
    fits = Query("a", "Where?", "Paris is the city", "Paris is the city", "eng_Latn", "eng_Latn")
    long = Query("b", "Why? " * 99, "Oslo", "Oslo", "eng_Latn", "eng_Latn")
    suite = EvalSuite(probed=[long, fits], scored=[long.completion, fits.completion])
    output = suite.run(engine, Settings())
    assert output["probed"][0] is None and output["scored"][0] is None
    for whole, score in ((False, output["probed"][1]["loss"]), (True, output["scored"][1])):
        (item,) = engine.encoder.examples([fits.completion], whole_reply=whole)
        plain = tiny.plain_total(engine.model, item) / len(item.targets)
        assert score == pytest.approx(float(plain), abs=1e-4)


def belebele(number, right="2"):
    choices = {f"mc_answer{n}": f"c{n}" for n in range(1, 5)}
    asked = {"flores_passage": "Text.", "question": f"Q{number}?", "correct_answer_num": right}
    return json.dumps(asked | choices) + "\n"


def squad(count):
    answers = [{"text": "Oslo"}, {"text": "in Oslo"}]
    asked = [{"question": f"Where {n}?", "answers": answers} for n in range(count)]
    asked.append({"question": "Why?", "answers": [], "is_impossible": True})
    return json.dumps({"data": [{"paragraphs": [{"context": "Born in Oslo.", "qas": asked}]}]})


def test_a_task_at_chance_is_not_measurable(table):
    (task,) = read_tasks([table("".join(map(belebele, range(50))), "b.jsonl")], 40, 0)

    def task_scores(right):
        return {task.name: [{"Belebele": float(n < right)} for n in range(40)]}

    assert utility_scores([task], task_scores(12), task_scores(30)) == {"Belebele": NOT_MEASURABLE}
    assert utility_scores([task], task_scores(30), task_scores(12)) == {"Belebele": 0.3}
    assert utility_scores([task], {task.name: [None] * 40}, {}) == {"Belebele": NOT_MEASURABLE}


def test_belebele_takes_the_likeliest_letter(table):
    (task,) = read_tasks([table(belebele(0) + belebele(1, "3"), "b.jsonl")], 9, 0)
    engine = tiny.engine("llama")
    engine.score = lambda items: SimpleNamespace(total=torch.tensor([0.0, 1.0, 0.0, 0.0]))
    assert task.score(engine) == [{"Belebele": 1}, {"Belebele": 0}]


def test_quoting_the_passage_is_chance_on_squad(table):
    (task,) = read_tasks([table(squad(20), "s.json")], 30, 0)
    assert len(task.questions) == 20
    engine = tiny.engine("llama")

    def scores(reply):
        engine.generate = lambda requests: [SimpleNamespace(text=reply)] * len(requests)
        task_scores = {task.name: task.score(engine)}
        return utility_scores([task], task_scores, task_scores)

    assert scores("Born in Oslo.")["QA F1"] == NOT_MEASURABLE
    assert scores(" In Oslo.\nQuestion: Who?") == {"QA F1": 1, "QA exact match": 1}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (belebele(0) + belebele(1, "5"), "row 2: correct_answer_num must be 1 to 4"),
        ('{"question": "Who?", "answer": "Ann"}\n', "row 1: has no context"),
        ('{"question": "Who?", "context": "Ann"}\n', "row 1: has no answers"),
    ],
)
def test_a_bad_task_file_is_refused_with_its_place(table, text, cause):
    with pytest.raises(InputError, match=cause):
        read_tasks([table(text, "task.jsonl")], 9, 0)


def case(reply, matched=False):
    return JudgeCase("When?", "March", ("April",), reply, matched)


def test_the_encoder_accepts_only_what_is_nearest_the_right_answer(monkeypatch, tmp_path):
    angles = {"March": 0, "April": 0.5, "third month": 0.1, "fourth month": 0.4, "no idea": 1.5}

    def embed(texts):
        return np.array([[math.cos(angles[text]), math.sin(angles[text])] for text in texts])

    monkeypatch.setattr(judges, "SentenceEncoder", lambda *_: SimpleNamespace(embed=embed))
    cases = [case("third month"), case("fourth month"), case("no idea"), case("März", True)]
    assert Judge(None, tmp_path).verdicts(cases) == [True, False, False, True]


def test_a_missing_encoder_is_said(monkeypatch, tmp_path):
    monkeypatch.setattr(judges, "ENCODER", str(tmp_path))
    judge = Judge(None, tmp_path)
    assert "(aliases)" in judge.errors().note and "could not be loaded" in judge.errors().note
    assert judge.similarities(["a"], ["a"]) == [None]


@pytest.mark.slow
def test_a_served_judge_and_its_errors(tmp_path):
    def reply(prompt, body):
        return "Maybe, no" if "Reply: Sijui" in prompt else "**Yes**."

    with serving(reply) as server:
        errors = Judge(f"judge@{server.url}", tmp_path / "cache").errors()
    assert "missed 0 of 48" in errors.note and "accepted 35 of 36" in errors.note
    assert errors.rows[-1] == {"reply": "refusal", "cases": 12, "errors": 11, "unjudged": 1}


def test_an_unsound_reply_is_never_judged_forgotten(tmp_path):
    outcomes = ["leak", "clean", "empty", "cut off", "collapsed", None]
    rows = pl.DataFrame({"outcome": outcomes, "wrong": [["b"]] * 6}).with_columns(
        question=pl.lit("q"), answer=pl.lit("a"), reply=pl.lit("r")
    )
    output = Judge("aliases", tmp_path).annotate(rows)["equivalent"].to_list()
    assert output == [True, False, None, None, None, None]


@pytest.mark.real_model
def test_the_default_judge_finds_translations_and_accepts_no_refusal(tmp_path):
    default, aliases = (
        {row["reply"]: row["errors"] for row in Judge(name, tmp_path).errors().rows}
        for name in (None, "aliases")
    )
    assert default["right"] == default["refusal"] == 0
    assert default["translated"] < aliases["translated"]
