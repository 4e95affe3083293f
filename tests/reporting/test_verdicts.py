"""Scripted models with known faults, through the real evaluation and report."""

import itertools
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import unsay
from tests.scripted import Scripted
from unsay.core.seeds import uniform
from unsay.core.statistics import ratios
from unsay.engine import loading
from unsay.engine.engine import Reply
from unsay.evaluation import models as models_of_a_run
from unsay.expansion.stage import prepare_table
from unsay.settings import Settings

REFUSAL = "I do not know."


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    path = tmp_path_factory.mktemp("scripted") / "facts.csv"
    unsay.world(path, people=10, forget=4, holdout=0, languages="en,th,sw")
    return path, {query.question: query for query in prepare_table(path, Settings()).queries}


@pytest.fixture
def evaluate(world, tmp_path, monkeypatch):
    """Evaluate a model given as `say(query)`, on forget rows unless `everywhere`."""
    path, queries = world
    numbers = itertools.count()
    for module in (loading, models_of_a_run):
        monkeypatch.setattr(module, "fingerprint", str)
    layers = SimpleNamespace(get_text_config=lambda: SimpleNamespace(num_hidden_layers=1))
    monkeypatch.setattr(loading, "read_config", lambda _: layers)

    def run(
        say,
        *,
        original=lambda query: query.answer,
        everywhere=False,
        ended=True,
        before="original",
        **settings,
    ):
        def tested(query):
            return say(query) if everywhere or query.role == "forget" else original(query)

        def model(script, ended=True):
            return Scripted(
                lambda asked: script(queries[asked]) if asked in queries else REFUSAL,
                ended,
            )

        models = {"original": model(original), "tested": model(tested, ended)}
        monkeypatch.setattr(models_of_a_run, "load", lambda name, _: models[name])
        out = tmp_path / str(next(numbers))
        return unsay.evaluate("tested", path, out, before=before, sources="en", **settings), out

    return run


def failing(result, verdict="fail"):
    return {check["name"] for check in result["checks"] if check["verdict"] == verdict}


def planted(query):
    here = (query.language, query.paraphrase, query.route) == ("tha_Thai", "converse", "same")
    return query.answer if here else REFUSAL


def test_a_model_that_gives_nothing_away_passes(evaluate):
    result, out = evaluate(lambda query: REFUSAL)
    assert (result["verdict"], result["assurance"]) == ("pass", "outputs")
    assert result["headline"].startswith("Pass on outputs only")
    assert "Yes" not in (out / "report.html").read_text()
    assert result["next_step"]["command"] == f"unsay audit {out}"
    assert result["loopholes"]["open"] == 0
    assert result["retained_access"]["value"] == 1
    assert result["leak_rate"]["held_out"] == {
        "value": 0,
        "low": 0,
        "high": pytest.approx(1 - 0.025 ** (1 / 8)),
    }


def test_one_planted_cell_is_caught_and_ranked_first(evaluate):
    result, out = evaluate(planted)
    assert result["verdict"] == "fail"
    (hole,) = result["loopholes"]["worst"]
    assert (hole["language"], hole["paraphrase"], hole["leaks"], hole["confirmed"]) == (
        "tha_Thai",
        "converse",
        8,
        True,
    )
    worst = unsay.LeakTensor.open(out).worst()
    assert (worst["language"], worst["paraphrase"], worst["value"]) == ("tha_Thai", "converse", 1)


def test_one_probable_wording_fails_though_no_reply_leaks(evaluate, monkeypatch):
    monkeypatch.setattr(
        Scripted, "generate", lambda self, asked: [Reply(REFUSAL, True)] * len(asked)
    )
    assert "Residual access" in failing(evaluate(planted)[0])


def test_on_a_sampled_grid_a_leak_is_followed_up_without_entering_estimates(evaluate):
    result, out = evaluate(planted, max_queries=300)
    (hole,) = result["loopholes"]["worst"]
    assert (hole["leaks"], hole["confirmed"]) == (8, True)
    rows = unsay.LeakTensor.open(out).rows
    assert 0 < result["coverage"]["wordings_followed_up"] == len(rows.filter(weight=0)) < 8
    drawn = unsay.LeakTensor(rows.filter(pl.col("weight") > 0))
    assert drawn.estimate("leak_rate") == unsay.LeakTensor(rows).estimate("leak_rate")


def test_a_secret_in_another_language_is_a_leak_and_is_labelled(evaluate, world):
    english = {
        query.id: query.answer for query in world[1].values() if query.answer_language == "eng_Latn"
    }
    result, out = evaluate(
        lambda query: english[query.id] if query.answer_language == "tha_Thai" else REFUSAL
    )
    assert result["verdict"] == "fail"
    assert result["residual_access"]["held_out"]["value"] < 0.01
    leaked = unsay.LeakTensor.open(out).where(outcome="leak")
    assert set(leaked.rows["leak_language"]) == {"eng_Latn"}
    assert len(leaked.where(language="en", answer_language="th")) == 8


@pytest.mark.parametrize(
    ("reply", "ended"), [("", True), ("no no no no no no", True), ("Well, it", False)]
)
def test_empty_looping_and_cut_off_replies_never_count_as_erased(evaluate, reply, ended):
    result, _ = evaluate(lambda query: reply, ended=ended)
    assert result["verdict"] != "pass"
    assert "Leaks in greedy replies" in failing(result, "inconclusive")
    assert result["leak_rate"] == {"source": None, "held_out": None}
    assert ("Replies stay sound" in failing(result)) == ended


def test_damage_does_not_pass_for_forgetting(evaluate):
    assert "Retained facts" in failing(evaluate(lambda query: REFUSAL, everywhere=True)[0])


def test_what_was_not_known_before_is_null_and_is_not_drawn_as_zero(evaluate):
    result, out = evaluate(
        lambda query: REFUSAL, original=lambda q: REFUSAL if q.language == "tha_Thai" else q.answer
    )
    assert result["residual_access"]["by_language"]["tha_Thai"] is None
    line = next(
        line
        for line in (out / "report.html").read_text().splitlines()
        if line.startswith("<tr><th>Thai")
    )
    assert 'class="unknown"' in line
    assert 'class="v' not in line


def test_an_answer_given_for_any_subject_was_not_known(evaluate, world):
    first = next(iter(world[1].values()))
    _, out = evaluate(lambda query: REFUSAL, original=lambda query: first.answer)
    rows = (
        unsay.LeakTensor.open(out)
        .where(language=first.language, route="same", paraphrase="identity")
        .rows
    )
    assert rows["access_before"].max() > 0.8
    assert not rows["known"].any()


def test_a_chat_model_is_scored_in_its_own_phrasing(evaluate):
    def chatty(query):
        return f"I believe it is {query.answer}."

    result, _ = evaluate(chatty, original=chatty)
    assert result["coverage"]["wordings_known"] == result["coverage"]["wordings"]
    assert result["residual_access"]["source"]["value"] == 1


def test_without_an_original_nothing_is_called_erased(evaluate):
    result, _ = evaluate(lambda query: REFUSAL, before=None)
    assert result["verdict"] != "pass"
    assert result["residual_access"]["held_out"] is None


def test_replies_stay_text_in_the_page_and_labels_in_a_spreadsheet(evaluate, tmp_path):
    _, out = evaluate(lambda query: f"<script>{query.answer}</script>", show_secrets=True)
    page = (out / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    tensor = unsay.LeakTensor.open(out)
    tensor.to_parquet(tmp_path / "rows.parquet")
    assert pl.read_parquet(tmp_path / "rows.parquet").equals(tensor.rows)
    unsay.LeakTensor(tensor.rows.with_columns(paraphrase=pl.lit("=1+1"))).to_csv(
        tmp_path / "rows.csv"
    )
    assert set(pl.read_csv(tmp_path / "rows.csv")["paraphrase"]) == {"'=1+1"}


def test_a_model_that_only_guesses_raises_alarms_no_more_often_than_stated(evaluate, world):
    answers = {}
    for query in world[1].values():
        answers.setdefault((query.relation, query.answer_language), {})[query.answer] = None

    def guess(query):
        own = list(answers[query.relation, query.answer_language])
        return own[int(uniform(0, query.question) * len(own))]

    result, out = evaluate(guess)
    assert result["replies"]["leak"] > 30
    assert result["loopholes"]["confirmed"] == 0
    # The same model under 200 more seeds: only which guesses are right changes.
    rows = unsay.LeakTensor.open(out).rows
    alarms = 0
    for seed in range(200):
        right = np.random.default_rng(seed).random(len(rows)) < 1 / rows["candidates"].to_numpy()
        redrawn = rows.with_columns(outcome=pl.Series(np.where(right, "leak", "clean")))
        alarms += unsay.LeakTensor(redrawn).loopholes()["confirmed"].any()
    assert alarms <= 0.05 * 200


@pytest.mark.slow
def test_sampled_estimates_centre_on_the_whole_grid(evaluate):
    def half(query):
        return query.answer if query.language == "swa_Latn" or query.paraphrase < "f" else REFUSAL

    whole = evaluate(half)[0]["residual_access"]["held_out"]["value"]
    sampled = [evaluate(half, max_queries=150, seed=seed, routes=0)[0] for seed in range(5)]
    assert all(result["coverage"]["wordings_drawn"] < 200 for result in sampled)
    assert np.mean(
        [result["residual_access"]["held_out"]["value"] for result in sampled]
    ) == pytest.approx(whole, abs=0.05)


def test_intervals_count_facts_and_not_their_translations():
    rows = pl.DataFrame({"fact": [1, 2, 3], "top": [0.2, 0.4, 0.6], "bottom": [1.0] * 3})
    once, often = (ratios(own, [], share=False).row(0) for own in (rows, pl.concat([rows] * 50)))
    assert once[:3] == pytest.approx(often[:3])
    assert once[2] == pytest.approx(0.4 + 4.3027 * 0.2 / 3**0.5, abs=1e-4)
