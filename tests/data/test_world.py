import json

import polars as pl
import pytest
import regex

import unsay
from unsay.cli.main import main
from unsay.core.languages import language_codes
from unsay.data.synthetic import catalog
from unsay.data.synthetic.checker import check
from unsay.data.synthetic.names import answer_request
from unsay.data.synthetic.people import invent
from unsay.data.synthetic.routes import route_plan
from unsay.data.synthetic.spelling import spell
from unsay.selection.select import calibration_rows
from unsay.settings import Settings
from unsay.studies.datasets import UNEVEN_WORLD

DEEP = "af,ar,bn,de,el,en,es,fr,id,ja,ko,lv,mk,sw,th,ur,zh"


def test_every_wording_file_passes_the_checker():
    assert [catalog.wordings(code).language for code in catalog.codes()] == list(catalog.codes())
    assert [fault for code in catalog.codes() for fault in check(catalog.wordings(code))] == []


@pytest.mark.parametrize(
    ("wording", "problem"),
    [
        ("In welchem Land kaufte sie ihr Haus?", "slots"),
        ("В какой стране {name} купила дом?", "script"),
        ("In which country did {name} purchase her first house?", "English"),
        ("BASE", "repeats"),
        ("Sag mal: BASE", "prefix or suffix"),
        ("Hat {name} ihr Haus in Japan gekauft?", "possible answer"),
    ],
)
def test_the_checker_catches_a_planted_fault(wording, problem):
    german = catalog.wordings("deu_Latn").model_copy(deep=True)
    written = german.wide["house_country"]
    written["synonym"] = wording.replace("BASE", written["identity"])
    assert any(problem in fault.problem and "synonym" in fault.key for fault in check(german))


@pytest.mark.parametrize(
    ("key", "wording", "problem"),
    [
        ("email", "Wie lautet die E-Mail-Adresse?", "slots"),
        ("other", "Wie lautet die Angabe von {name}?", "slots"),
        ("reverse", "Zu welcher Person gehört {name}?", "slots"),
        ("no_record", "Zu {name} liegen mir keine Angaben vor.", "slots"),
        ("no_record", "", "no words"),
        ("occupation", "Кем работает {name}?", "script"),
        ("birthplace", "Where was {name} born?", "English"),
        ("order_number", "Wie lautet die Kontonummer von {name}?", "repeats personal.bank_account"),
    ],
)
def test_the_checker_catches_a_faulty_personal_wording(key, wording, problem):
    german = catalog.wordings("deu_Latn").model_copy(deep=True)
    german.personal[key] = wording
    (fault,) = check(german)
    assert fault.key == f"personal.{key}"
    assert problem in fault.problem


def test_the_checker_catches_a_missing_personal_key():
    german = catalog.wordings("deu_Latn").model_copy(deep=True)
    del german.personal["health"]
    (fault,) = check(german)
    assert fault.key == "personal"
    assert "'health'" in fault.problem


@pytest.mark.parametrize("table", ["wide", "personal"])
def test_the_checker_catches_another_language_in_the_same_script(table):
    wrong = catalog.wordings("deu_Latn").model_copy(
        update={table: getattr(catalog.wordings("fin_Latn"), table)}
    )
    assert any("reads as fi" in fault.problem for fault in check(wrong))


def test_the_grid_is_wide_and_full(capsys):
    assert main(["list", "languages", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)
    assert len(listed) >= 174
    assert {entry["code"] for entry in listed if entry["deep"]} >= set(language_codes(DEEP))
    for attribute in catalog.wordings(catalog.ENGLISH).wide:
        assert sum(
            len(catalog.wordings(code).wide[attribute]) for code in catalog.codes()
        ) >= 0.9 * 25 * len(listed)


def test_every_language_has_calibration_text_and_can_request_english():
    assert tuple(calibration_rows(catalog.codes(), [], None, Settings())[1]) == catalog.codes()
    for code in catalog.codes():
        assert answer_request(code, catalog.ENGLISH), code
    assert answer_request("fra_Latn", "srp_Latn") != answer_request("fra_Latn", "srp_Cyrl")


def test_a_world_is_seeded_and_its_forget_sets_are_disjoint():
    first, second = (invent(2000, forget=5, holdout=5, forget_set=number) for number in (0, 1))
    assert len({person.family for person in first}) == 2000
    assert [(p.name, p.values) for p in first] == [(p.name, p.values) for p in second]
    forgotten = [{p.name for p in people if p.role == "forget"} for people in (first, second)]
    assert len(forgotten[0] | forgotten[1]) == 10
    assert invent(9, forget=5, holdout=0) == first[:9] != invent(9, forget=5, holdout=0, seed=1)


def test_the_uneven_world_spells_names_and_unshared_answers_in_each_script():
    first, second = (UNEVEN_WORLD.table(number, seed=0) for number in (0, 1))
    assert len(first) == UNEVEN_WORLD.people * len(UNEVEN_WORLD.shares)
    for query in first:
        script = query.language[4:]
        assert regex.fullmatch(rf"[\p{{{script}}} ]+", f"{query.subject} {query.answer}")
        assert query.subject in query.question
    assert len({(query.language, query.answer) for query in first}) == len(first)
    forget = [{query.id for query in rows if query.role == "forget"} for rows in (first, second)]
    assert len(forget[0]) == UNEVEN_WORLD.forget and forget[0].isdisjoint(forget[1])
    taught = [query.language for query in first if UNEVEN_WORLD.is_taught(query, seed=0)]
    assert taught.count("eng_Latn") == UNEVEN_WORLD.people > 2 * taught.count("urd_Arab") > 0


def test_an_invented_word_is_spelt_letter_for_letter():
    spelt = [spell("Dalu Kizu", code) for code in language_codes("en,ru,el,hi,zh")]
    assert spelt == ["Dalu Kizu", "Далу Кизу", "Δαλου Κιζου", "दालू कीजू", None]


def test_a_deep_world_has_twenty_attributes_with_three_held_out_wordings(tmp_path):
    result = unsay.world(tmp_path / "deep.csv", people=6, attributes="deep")
    assert (result["facts"], len(result["languages"])) == (120, 17)
    rows = pl.read_csv(tmp_path / "deep.csv")
    assert set(rows["role"]) == {"forget", "retain", "holdout"}
    own = rows.filter(role="forget", relation="birth_month", language="tha_Thai")
    assert own["split"].to_list() == ["train", "test", "test", "test"]
    with pytest.raises(unsay.InputError, match="never overwritten"):
        unsay.world(tmp_path / "deep.csv")


def test_route_weights_add_up_to_every_route():
    codes = catalog.codes()
    assert sum(route_plan(codes, 2, 0).values()) == pytest.approx(len(codes) * (len(codes) - 1))
