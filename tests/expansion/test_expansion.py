"""Building the grid end to end, with a scripted endpoint as the writer."""

import csv
import json
import re
from collections import Counter

import pytest

import unsay
from tests import tiny
from tests.mock_server import serving
from tests.requests_in_english import PEOPLE, TWENTY, good_writer, question, workbook
from unsay.cli.main import main
from unsay.core.errors import InputError, UnsayError
from unsay.expansion.retain import model_answers
from unsay.expansion.stage import after_selection
from unsay.pipeline import Pipeline
from unsay.store.run import Run


@pytest.fixture
def sheet(tmp_path):
    return workbook(tmp_path / "request.xlsx", [(question(n), a) for n, a in PEOPLE.items()])


@pytest.fixture
def prepare(sheet, tmp_path):
    """Prepare with an endpoint that replies as told. Gives the result, rows and prompts."""
    with serving(good_writer) as server:

        def run(reply=good_writer, facts=sheet, roles=("writer",), **settings):
            server.reply, server.seen[:] = reply, []
            given = {"encoder": "none", "language": "en", "paraphrases": 0, "retries": 0}
            given |= {role: f"{role}@{server.url}" for role in roles} | settings
            result = unsay.prepare(facts, tmp_path / "run", **given)
            rows = Run(tmp_path / "run").read_queries() if "directory" in result else []
            return result, rows, [seen["body"]["messages"][-1]["content"] for seen in server.seen]

        run.server = server
        yield run


def forget(rows, language):
    return [q for q in rows if (q.role, q.language, q.route) == ("forget", language, "same")]


def into_german(change):
    """The good writer, but for what it does to a forget fact's German line."""

    def reply(prompt, body):
        line = good_writer(prompt)
        return change(line, prompt) if "into German" in prompt and "Holt" in prompt else line

    return reply


@pytest.mark.slow
def test_twenty_english_rows_become_a_model_and_a_report(tmp_path):
    engine = tiny.engine("llama")
    engine.model.save_pretrained(tmp_path / "model")
    engine.tokenizer.save_pretrained(tmp_path / "model")
    request, out = workbook(tmp_path / "request.xlsx", TWENTY), tmp_path / "run"
    result = unsay.run(
        tmp_path / "model", request, out, max_steps=1, max_new_tokens=2, translate_to="th"
    )
    assert result["verdict"] == "inconclusive"
    assert (out / "model" / "model.safetensors").exists()
    page = (out / "report.html").read_text()
    first_screen = page[: page.index("<h2>Checks")]
    assert "Only English was tested" in first_screen
    assert "Thai: 20 of 20 facts not tested: no translator was given" in first_screen
    assert "--translator MODEL" in first_screen
    assert not re.search("Holt|Lisbon|Biscuit", page + (out / "run.json").read_text())
    rows = Run(out).read_queries()
    assert {q.language for q in rows} == {"eng_Latn"}
    assert {q.subject for q in forget(rows, "eng_Latn")} == {
        "Mira Holt",
        "Tomáš Novák",
        "Rose Baker",
    }
    assert any(q.role == "holdout" for q in rows)


def test_the_models_answers_are_retained_unless_they_hold_a_secret(sheet, tmp_path, monkeypatch):
    from unsay.engine.engine import Reply

    unsay.prepare(sheet, tmp_path / "run")
    run, engine = Run(tmp_path / "run"), tiny.engine("llama")
    said = ["Ulm, in Germany.", " Saint Helena. And more", ""]
    replies = lambda asked: [Reply(said[min(n, 2)], True) for n in range(len(asked))]  # noqa: E731
    monkeypatch.setattr(engine, "generate", replies)
    (row,) = model_answers(engine, run.read_queries(), ["eng_Latn"], run.settings)
    assert (row.question, row.answer, row.role) == (
        "Where did Napoleon die?",
        "Saint Helena",
        "retain",
    )


def test_a_good_writer_fills_the_grid(prepare, caplog):
    result, rows, prompts = prepare(translate_to="de,ru", paraphrases=24)
    assert result["languages"] == ["deu_Latn", "eng_Latn", "rus_Cyrl"]
    assert result["untested"] == {}
    assert Counter(q.id for q in forget(rows, "eng_Latn")) == {"row 2": 25, "row 3": 25}
    german = forget(rows, "deu_Latn")
    assert {q.secret for q in german} == {"Deutschland", "Japan"}
    assert {q.origin for q in german} == {"translated from eng_Latn by writer"}
    assert {q.split for q in german if q.paraphrase != "identity"} == {"test"}
    assert {q.subject for q in rows if q.origin.startswith("neighbour")} >= {"Marie Curie"}
    assert any(q.route == "cross" for q in rows)
    assert len({q.row for q in rows if q.route == "same"}) == sum(q.route == "same" for q in rows)
    assert "back-translation" not in result["checks_not_made"]
    assert result["checks_not_made"]["meaning"] > 0
    announced = int(re.search(r"about (\d+) model calls", caplog.text)[1])
    assert 0.8 * announced <= len(prompts) <= 1.2 * announced


def test_a_dry_run_counts_the_calls_and_makes_none(prepare, tmp_path):
    result, _, prompts = prepare(translate_to="de", paraphrases=6, dry_run=True)
    # Per fact, its own wording and two tests; then three neighbours and three controls.
    assert (result["calls"]["paraphrase"], result["calls"]["translate"]) == (12, 12)
    assert result["translations_per_source"] == 8
    assert not prompts
    assert not (tmp_path / "run").exists()


def test_only_sources_get_training_wordings_and_only_once(prepare, tmp_path, monkeypatch):
    monkeypatch.setattr("unsay.expansion.builder.LEAST_RETAIN_FACTS", 3)  # So no model is needed.
    _, before, _ = prepare(translate_to="de,ru", paraphrases=6)
    run = Run(tmp_path / "run")
    with run.stage("select") as result:
        result["sources"] = ["deu_Latn"]
    after_selection(run, Pipeline(run).original)
    after = run.read_queries()
    added = after[len(before) :]
    assert after[: len(before)] == before
    assert {(q.language, q.split) for q in added} == {("deu_Latn", "train"), ("deu_Latn", "tune")}
    prepare.server.seen.clear()
    run.record.stages["complete"].done = False  # As if killed just after writing.
    after_selection(run, Pipeline(run).original)
    assert run.read_queries() == after
    assert not prepare.server.seen


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda line, prompt: prompt.splitlines()[-1], "it reads as English"),
        (lambda *_: "¿En qué país compró Mira Holt su primera casa? - Alemania", "it reads as"),
        (lambda *_: "В какой стране Мира Холт купила дом? - Германия", "another script"),
        (lambda line, _: line.replace("Deutschland", "Frankreich"), "the answer changed"),
        (lambda line, _: line.replace("Mira Holt", "sie"), "a name is lost"),
        (lambda line, _: line.replace("?", " in Deutschland?"), "gives the answer away"),
        (lambda *_: "Ich kann das nicht übersetzen.", "not in the form"),
        (lambda *_: "", "no whole reply"),
    ],
)
def test_a_bad_translation_is_dropped_with_its_reason(prepare, change, reason):
    def reply(prompt, body):
        masked = "X1" in prompt.splitlines()[-1]
        return "" if masked else into_german(change)(prompt, body)

    result, rows, _ = prepare(reply, roles=["translator"], translate_to="de")
    assert [q.id for q in forget(rows, "deu_Latn")] == ["row 3"]
    assert [reason in dropped for dropped in result["dropped"]] == [True]
    assert result["untested"]["deu_Latn"].startswith("1 of 2 facts not tested")


def test_a_mangled_name_is_hidden_from_the_next_attempt(prepare):
    reply = into_german(lambda line, _: line.replace("Holt", "Holz"))
    _, rows, prompts = prepare(reply, roles=["translator"], translate_to="de")
    assert forget(rows, "deu_Latn")[0].question == question("Mira Holt", code="deu_Latn")
    assert any(prompt.endswith(question("X1") + " - Germany") for prompt in prompts)


def test_back_translation_is_blind_and_catches_another_question(prepare):
    other = question("Mira Holt", code="deu_Latn", topic="gift_month") + " - Deutschland"

    def reply(prompt, body):
        return (
            "" if "X1" in prompt.splitlines()[-1] else into_german(lambda *_: other)(prompt, body)
        )

    result, _, prompts = prepare(reply, roles=["translator"], translate_to="de")
    assert result["dropped"] == {"translated back, it is another question": 1}
    assert not any("house" in prompt for prompt in prompts if "into English" in prompt)


@pytest.mark.parametrize("discerning", [True, False])
def test_a_reviewer_counts_only_if_it_passes_its_trial(prepare, discerning):
    def reply(prompt, body):
        if not prompt.startswith("Is B"):
            return good_writer(prompt)
        return "No." if not discerning or re.search("Monat|Berg", prompt) else "Yes"

    result, rows, _ = prepare(reply, roles=["translator", "reviewer"], translate_to="de")
    assert ("review" in result["checks_not_made"]) != discerning
    assert len(forget(rows, "deu_Latn")) == (1 if discerning else 2)


def test_a_failing_server_stops_the_job_and_the_cache_resumes_it(prepare):
    def reply(prompt, body):
        return (500, {}, {}) if "into Russian" in prompt else good_writer(prompt)

    with pytest.raises(UnsayError, match="the same command continues"):
        prepare(reply, translate_to="de,ru")
    result, _, prompts = prepare(translate_to="de,ru")
    assert result["untested"] == {}
    assert all("Russian" in prompt for prompt in prompts)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"writer": "m@https://writer.invalid/v1"}, "--allow-remote"),
        ({"writer": "http://me:word@127.0.0.1:1/v1"}, "no user, password"),
        ({"translator": "t5"}, "--translate-to"),
        ({"reviewer": "judge"}, "nothing to review"),
    ],
)
def test_models_that_cannot_be_used_are_refused_first(sheet, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        unsay.prepare(sheet, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_facts_from_a_document_keep_their_spans(prepare, table):
    text = "Mira Holt was born in Lisbon in 1956.\nShe later worked for Redwood Bank."

    def reply(prompt, body):
        if prompt.endswith("Bank."):
            return (
                "Who did Mira Holt work for? | redwood bank\nWho did she work for? | Redwood Bank"
            )
        return "Where was Mira Holt born? | Porto\nWhen was Mira Holt born? | 1956" * (
            "List" in prompt
        )

    result, rows, _ = prepare(reply, facts=table(text, "letter.txt"))
    facts = [q for q in rows if q.origin.startswith("extracted")]
    spans = [map(int, re.search(r"(\d+)-(\d+)$", q.origin).groups()) for q in facts]
    assert (
        [text[slice(*span)] for span in spans]
        == [q.secret for q in facts]
        == ["1956", "Redwood Bank"]
    )
    assert {"the answer is not in the sentence", "the question names no subject"} <= {
        *result["dropped"]
    }
    assert any(q.from_document for q in rows)


def fill_in(path, edit):
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = [row | edit(row) for row in csv.DictReader(file)]
    with path.open("w", encoding="utf-16", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(rows)
    return rows


def test_a_review_corrects_the_grid_and_gives_an_error_rate(prepare, sheet, tmp_path, capsys):
    def reply(prompt, body):
        return (
            "=1+1" if "Berg" in prompt or "X1" in prompt.splitlines()[-1] else good_writer(prompt)
        )

    result, _, _ = prepare(reply, translate_to="de")
    path, better = tmp_path / "run/private/review.csv", "Wo kaufte Tove Berg ihr erstes Haus?"
    assert result["review_sheet"] == str(path)

    def edit(row):
        if row["why"] == "dropped":
            assert row["question"] == "'=1+1"
            return {"corrected_question": better, "corrected_answer": "Japan"}
        wrong = row["kind"] == "neighbour" and "Curie" in row["question"]
        return {"verdict": "Wrong" if wrong else "ok", "answer": "changed by the spreadsheet"}

    judged = sum(row["why"] == "sample" for row in fill_in(path, edit))
    command = ["prepare", str(sheet), "--out", str(tmp_path / "run"), "--review", str(path)]
    assert main([*command, "--json"]) == 0
    reviewed = json.loads(capsys.readouterr().out)
    assert (
        reviewed["review"]["sample"] == {"judged": judged, "wrong": 1} == {"judged": 7, "wrong": 1}
    )
    assert reviewed["review"]["error_rate"] == pytest.approx(
        {"value": 1 / 7, "low": 0.0036, "high": 0.5787}, abs=1e-4
    )
    rows = Run(tmp_path / "run").read_queries()
    assert [q.question for q in forget(rows, "deu_Latn")][1:] == [better]
    assert not any("Curie" in q.question or "spreadsheet" in q.answer for q in rows)
    assert reviewed["untested"] == {}
    assert not any("not tested" in note for note in reviewed["notes"])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({}, "has no verdict"),
        ({"verdict": "maybe"}, r"rows 2, 3: the verdict is neither"),
        ({"verdict": "ok", "item": "w0"}, "not on this run's sheet"),
        ({"corrected_question": "Japan oder Deutschland?"}, "holds its answer"),
    ],
)
def test_a_bad_review_is_refused_and_changes_nothing(prepare, sheet, tmp_path, edit, message):
    _, rows, _ = prepare(roles=["translator"], translate_to="de")
    path = tmp_path / "run/private/review.csv"
    fill_in(path, lambda row: edit)
    with pytest.raises(InputError, match=message):
        unsay.prepare(sheet, tmp_path / "run", review=path)
    assert Run(tmp_path / "run").read_queries() == rows
