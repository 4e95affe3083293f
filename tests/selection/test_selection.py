from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

import unsay
from tests import tiny
from unsay.core.queries import CLOZES, SHIPPED, Query
from unsay.selection import baselines, cover
from unsay.selection.calibration import parallel_rows
from unsay.selection.cover import Problem, Transfer
from unsay.selection.select import SourceSelector
from unsay.selection.spelling import with_shared_spelling
from unsay.settings import Settings

CODES = ["eng_Latn", "deu_Latn", "fra_Latn", "rus_Cyrl", "zho_Hans"]


def clustered(sizes, budget, knowledge=None, **more):
    groups = np.repeat(range(len(sizes)), sizes)
    names = [f"{group}.{n}" for n, group in enumerate(groups)]
    similarity = np.where(groups[:, None] == groups[None], 0.9, 0.1)
    transfer = Transfer(names, similarity, np.array(knowledge or [1.0] * len(names)))
    return Problem(names, budget, lambda: transfer, **more)


def groups(problem):
    return sorted(name[0] for name in cover.cover(problem))


@pytest.mark.parametrize("sizes", [(5, 3, 3), (40, 30, 20, 10)], ids=["exact", "greedy"])
def test_cover_takes_one_source_from_each_group_of_like_languages(sizes):
    problem = clustered(sizes, len(sizes))
    assert len(set(groups(problem))) == len(sizes)
    from_other_groups, sources = 0.1 * (len(sizes) - 1), len(sizes) / sum(sizes)
    expected = sources + (1 - sources) * (0.9 + from_other_groups) / (1.05 + from_other_groups)
    assert problem.coverage(cover.cover(problem)) == pytest.approx(expected)


def test_unlike_sources_add_up_and_like_ones_do_not():
    similarity = np.array([[1, 1, 0, 0.4], [1, 1, 0, 0.4], [0, 0, 1, 0.4], [0.4, 0.4, 0.4, 1]])
    transfer = Transfer(list("abcd"), similarity, np.ones(4))
    reached = [transfer.reached(sources)[3] for sources in ("a", "ab", "ac")]
    assert reached == pytest.approx([0.4 / 1.05, 0.8 / 2.05, 0.8 / 1.05])


def test_cover_ignores_languages_in_which_nothing_is_known():
    assert groups(clustered((6, 2), 1, [0.01] * 6 + [0.8] * 2)) == ["1"]


def test_requirements_costs_and_weights_steer_the_choice():
    assert groups(clustered((4, 3, 2), 2)) == ["0", "1"]
    assert groups(clustered((4, 3, 2), 2, required=["2.8"])) == ["0", "2"]
    assert groups(clustered((4, 3, 2), 2, weights={"2.8": 9})) == ["0", "2"]
    dear = {f"0.{n}": 2 for n in range(4)}
    assert groups(clustered((4, 3, 2), 2, costs=dear)) == ["1", "2"]
    assert groups(clustered((4, 3, 2), 2, costs={"2.8": 0.5, "1.4": 0.5})) == ["0", "1", "2"]


def test_the_worst_language_objective_looks_after_an_outlier():
    problem = clustered((30, 1), 2)
    transfer = problem.estimate()
    transfer.similarity[:30, :30] = np.kron(np.eye(2), np.full((15, 15), 0.3)) + 0.6
    assert groups(problem) == ["0", "0"]
    assert groups(replace(problem, objective="worst")) == ["0", "1"]


@pytest.mark.parametrize("seed", range(5))
def test_exact_search_is_best_and_the_curve_is_greedy(seed):
    random, names = np.random.default_rng(seed), list("abcdefghi")
    transfer = Transfer(names, random.random((9, 9)), random.random(9))
    problem = Problem(names, 3, lambda: transfer)
    assert set(cover.cover(problem)) == set(max(combinations(names, 3), key=problem.coverage))
    chosen = []
    for point in cover.curve(problem):
        rest = [name for name in names if name not in chosen]
        chosen.append(max(rest, key=lambda name: problem.coverage([*chosen, name])))
        assert point["sources"] == chosen


def test_the_automatic_budget_stops_where_a_language_adds_little():
    problem = clustered((8, 8, 8), 1)
    assert cover.knee(cover.curve(problem)) == 3
    told = cover.explain(problem, ["0.0"])
    assert {name[0] for name in told["reasons"][0]["best_for"]} == {"0"}
    assert {entry["language"][0] for entry in told["poorly_covered"]} <= {"1", "2"}


def test_each_baseline_does_what_its_name_says():
    transfer = Transfer(CODES, np.eye(5), np.array([0.1, 0.9, 0.8, 0.2, 0.0]))
    problem = Problem(CODES, 3, lambda: transfer, measure=CODES.index)
    assert baselines.english(problem) == ["eng_Latn"]
    assert baselines.strongest(problem) == ["deu_Latn", "fra_Latn", "rus_Cyrl"]
    assert baselines.best_singles(problem) == ["zho_Hans", "rus_Cyrl", "fra_Latn"]
    assert {code[4:] for code in baselines.scripts(problem)} == {"Latn", "Cyrl", "Hans"}
    assert baselines.every_language(problem) == CODES
    draws = [code for seed in range(500) for code in baselines.uniform(replace(problem, seed=seed))]
    assert all(260 < draws.count(code) < 340 for code in CODES)


def selector(engine, model="tiny", **settings):
    return SourceSelector(engine, model, CODES[:3], CODES[:3], Settings.checked(settings))


def test_calibration_is_cached_per_model_and_text(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    loads = []

    def engine():
        loads.append(1)
        return tiny.engine("llama")

    first = selector(engine, budget=2).choose()
    assert selector(engine, budget=2).choose() == first
    assert "eng_Latn" not in selector(engine, budget=2, exclude="en").choose()["sources"]
    assert len(loads) == 1
    selector(engine, "another", budget=2).choose()
    assert len(loads) == 2


def test_no_source_is_spent_on_a_language_in_which_nothing_is_known():
    def choose(knows, **settings):
        settings = Settings(budget=2, **settings)
        chooser = SourceSelector(lambda: tiny.engine("llama"), "tiny", CODES, CODES, settings)
        return chooser.choose_among_known(knows)

    first = choose(lambda code: True)
    unknown, known = first["sources"]
    second = choose(lambda code: code != unknown)
    assert "struck" not in first and second["struck"] == [unknown]
    assert len(second["sources"]) == 2 and unknown not in second["sources"]
    assert choose(lambda code: code == known)["sources"] == [known]
    assert unknown in choose(lambda code: code != unknown, require=unknown)["sources"]
    assert choose(lambda code: False) == first


def clozes(names, document="story"):
    return [
        Query(document, f"{n} ___", name, name, code, code, "retain", paraphrase=CLOZES[0])
        for code, secrets in names.items()
        for n, name in enumerate(secrets)
    ]


def test_translated_documents_are_calibrated_on_the_same_name_in_each_language():
    names = {"eng_Latn": ["London", "350"], "rus_Cyrl": ["Симпсона", "350", "Лондоне"]}
    names["deu_Latn"] = ["Sainsbury", "London"]
    aligned = parallel_rows(clozes(names))
    rows = {code: {q.id: q.secret for q in kept} for code, kept in aligned.items()}
    assert rows == {
        "eng_Latn": {"story 0": "London", "story 1": "350"},
        "rus_Cyrl": {"story 0": "Лондоне", "story 1": "350"},
        "deu_Latn": {"story 0": "London"},
    }


def test_a_source_reaches_the_names_that_it_spells_alike_in_the_same_document():
    gradients = Transfer(CODES, 0.2 + 0.8 * np.eye(5), np.ones(5))
    retain = clozes({
        "eng_Latn": ["New York", "350"], "deu_Latn": ["New York", "350"],
        "fra_Latn": ["New Jersey"], "rus_Cyrl": ["Нью-Йорк", "350"], "tha_Thai": ["350"],
    }) + clozes({"rus_Cyrl": ["Jersey", "Лондон"]}, "another story")  # fmt: skip
    shared = [
        [1, 1, 0.5, 0.25], [1, 1, 0.5, 0.25], [0.25, 0.25, 1, 0], [0.5, 0.5, 0, 1], [0, 0, 0, 0],
    ]  # fmt: skip
    similarity = with_shared_spelling(gradients, retain).similarity
    assert similarity[:, :4] == pytest.approx((gradients.similarity[:, :4] + shared) / 2)
    assert similarity[:, 4].tolist() == gradients.similarity[:, 4].tolist()
    table = [replace(query, paraphrase="identity") for query in retain]
    assert (with_shared_spelling(gradients, table).similarity == gradients.similarity).all()


def test_documents_get_one_source_for_each_spelling_of_their_names(monkeypatch):
    # By gradients and knowledge alone, the two best known languages would be taken.
    gradients = Transfer(CODES[:4], 0.1 + 0.9 * np.eye(4), np.array([0.9, 0.8, 0.6, 0.6]))
    monkeypatch.setattr("unsay.selection.select.calibrated", lambda *_: gradients)
    latin = ["London", "Paris", "Berlin", "Madrid"]
    retain = clozes(dict.fromkeys(CODES[:3], latin))
    retain += clozes({"rus_Cyrl": ["Лондон", "Париж", "Берлин", "Мадрид"]})
    chooser = SourceSelector(None, "tiny", CODES[:4], CODES[:4], Settings(budget=2), retain)
    assert cover.cover(Problem(CODES[:4], 2, lambda: gradients)) == ["eng_Latn", "deu_Latn"]
    assert "rus_Cyrl" in chooser.choose()["sources"]


def test_repair_goes_where_most_is_left():
    chooser = selector(lambda: tiny.engine("llama"))
    assert chooser.repairs({"deu_Latn": 0.3, "fra_Latn": 4.0}, 1) == ["fra_Latn"]
    assert chooser.repairs({}, 2) == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"selector": "strongst"}, "did you mean 'strongest'"),
        ({"selector": lambda problem: ["tha_Thai"]}, "not a candidate"),
        ({"selector": lambda problem: problem.candidates, "budget": 1}, "over the budget"),
        ({"require": "en,de", "budget": 1}, "more than the budget"),
        ({"require": "en", "exclude": "English"}, "both"),
        ({"require": "th"}, "no forget row"),
        ({"costs": "de"}, "needs a number"),
        ({"costs": "de=0"}, "above 0"),
        ({"sources": "en", "selector": "uniform"}, "nothing for the setting selector"),
        ({"sources": "en", "scope": "de"}, "outside the scope"),
    ],
)
def test_a_choice_that_cannot_be_made_says_why(settings, message):
    with pytest.raises(unsay.InputError, match=message):
        selector(None, **settings).choose()


def person_selector(recorded, **settings):
    """He spoke German, others the `recorded` languages, and the model answers best in Pidgin."""
    asked = ["eng_Latn", "deu_Latn", "pcm_Latn", "spa_Latn", "fra_Latn", "ita_Latn"]
    queries = [
        Query("his", f"{code}?", "555", "555", code, code, split="train", origin=origin)
        for code in asked
        for origin in ["given" if code == "deu_Latn" else SHIPPED]
    ]
    queries += [
        Query("hers", f"{code}!", "556", "556", code, code, role="retain", split="train")
        for code in recorded
    ]
    known = {"eng_Latn": 6, "deu_Latn": 6, "pcm_Latn": 6, "spa_Latn": 2, "fra_Latn": 1}
    return SourceSelector.for_person(None, "model", queries, Settings(**settings), known)


def test_a_person_is_unlearned_in_the_training_sets_languages_before_any_other():
    required = person_selector(["spa_Latn", "ita_Latn"]).settings.required_list
    assert required == ["eng_Latn", "deu_Latn", "spa_Latn"]  # Nothing is known in Italian.
    assert "pcm_Latn" in person_selector([]).candidates


def test_cover_chooses_among_the_training_sets_languages_where_they_exceed_the_budget():
    selector = person_selector(["spa_Latn", "fra_Latn"])
    assert selector.settings.required_list == ["eng_Latn", "deu_Latn"]
    assert selector.candidates == ["eng_Latn", "deu_Latn", "spa_Latn", "fra_Latn"]
    assert "pcm_Latn" in selector.languages
