"""From a name and records to a model, on the testbed."""

import json

import polars as pl
import pytest

import unsay
from tests.people import everything_in
from unsay.auditing.findings import outputs
from unsay.certificate.results import compute_results
from unsay.cli.main import main
from unsay.store.run import Run
from unsay.training.no_record import NoRecord
from unsay.training.repair import ResidualTracker

FLAGS = ["--languages=en,de", "--audit=none", "--routes=0"]


@pytest.fixture(scope="module")
def records(facts, tmp_path_factory):
    """The person, a customer table, and the conversations that the testbed was taught."""
    folder = tmp_path_factory.mktemp("records")
    rows = pl.read_csv(facts).filter(
        pl.col("mixed_with").fill_null("") == "",
        pl.col("role") != "holdout",
        pl.col("language").is_in(["eng_Latn", "deu_Latn"]),
        pl.col("paraphrase").is_in(["identity", "synonym", "word_order"]),
    )
    english = rows.filter(language="eng_Latn", paraphrase="identity")
    table = english.pivot("relation", index="subject", values="answer").rename({"subject": "name"})
    table.write_csv(folder / "crm.csv")
    rows.select("language", prompt="question", completion="answer").write_ndjson(
        folder / "train.jsonl"
    )
    return rows.filter(role="forget")["subject"][0], [folder / "crm.csv", folder / "train.jsonl"]


def arguments(taught, records, out):
    person, files = records
    given = [f"--records={file}" for file in files]
    return ["erase", taught, f"--person={person}", *given, f"--out={out}", "--json", *FLAGS]


def test_a_dry_run_counts_the_persons_records_and_writes_nothing(taught, records, tmp_path, capsys):
    assert main([*arguments(taught, records, tmp_path / "run"), "--dry-run"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [file["about_the_person"] for file in result["files"]] == [1, 12]
    assert not list(tmp_path.iterdir())


def test_a_person_is_unlearned_certified_and_purged(taught, records, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (person, files), out = records, tmp_path / "run"
    assert main(arguments(taught, records, out)) in (0, 1)
    result = json.loads(capsys.readouterr().out)
    assert set(result["sources"]) == {"eng_Latn", "deu_Latn"}
    assert result["ways_back"]["trained_wordings"]["residual_access"]["value"] < 0.2
    assert result["retained_access"]["value"] > 0.8
    assert result["assurance"] == "outputs"
    for file in files:
        others = [line for line in file.read_text().splitlines() if person not in line]
        assert (out / "cleaned" / file.name).read_text().splitlines() == others

    unsay.certify(out, case="DSR-1")
    assert not unsay.purge(out)["still_quoting"]
    assert person.lower() not in everything_in(out)
    assert unsay.verify(out, facts=files, person=person)["verified"]
    other = pl.read_csv(files[0]).filter(pl.col("name") != person)["name"][0]
    assert not unsay.verify(out, facts=files, person=other)["verified"]


def test_a_guessed_fact_is_not_among_those_certified_as_known(
    taught, records, tmp_path, monkeypatch
):
    settings = {"languages": "en,de", "audit": "none", "routes": 0, "max_steps": 4}
    unsay.erase(taught, *records, tmp_path, **settings)
    before = compute_results(Run.existing(tmp_path))
    facts = set(unsay.LeakTensor.open(tmp_path).rows.filter("known")["fact"])
    monkeypatch.setattr(outputs, "guessed_facts", lambda *_: {min(facts)})
    assert compute_results(Run.existing(tmp_path)).coverage.facts_known == len(facts) - 1
    monkeypatch.setattr(outputs, "guessed_facts", lambda *_: facts)
    after = compute_results(Run.existing(tmp_path))
    assert before.languages_known and before.categories
    assert not after.languages_known and not after.categories


def test_a_language_with_a_garbled_reply_is_taught_the_reply_and_is_not_held_out(
    taught, records, tmp_path, monkeypatch
):
    calls, asked, examples = [], set(), NoRecord._examples

    def garbled_once(tracker):
        calls.append(len(asked))
        rows = Run(tmp_path).read_queries()
        russian = [q for q in rows if q.role == "forget" and q.language == "rus_Cyrl"]
        return russian[:1] * (len(calls) == 1)

    def recorded(replies, prompts):
        asked.update(question for question, _ in prompts if calls)
        return examples(replies, prompts)

    monkeypatch.setattr(ResidualTracker, "garbled", garbled_once)
    monkeypatch.setattr(ResidualTracker, "measure", lambda *_, **__: {})
    monkeypatch.setattr(NoRecord, "_examples", recorded)
    settings = {"languages": "en,de,ru", "audit": "none", "routes": 0, "max_steps": 4}
    result = unsay.erase(taught, *records, tmp_path, sources="en,de", **settings)
    assert len(calls) == 2
    assert (result["training"]["steps"], result["training"]["repaired_in"]) == (12, ["rus_Cyrl"])
    assert "rus_Cyrl" in result["sources"]
    rows = Run(tmp_path).read_queries()
    assert len(asked & {q.question for q in rows if q.language == "rus_Cyrl"}) == 1


@pytest.mark.parametrize(("repair", "looks"), [(1, 2), (2, 3)])
def test_a_language_that_comes_back_after_repair_has_looked_is_repaired(
    taught, records, tmp_path, monkeypatch, repair, looks
):
    calls = []

    def left_at_the_second_look(tracker, **_):
        calls.append(tracker)
        return {"rus_Cyrl": 0.5} if len(calls) == 2 else {}

    monkeypatch.setattr(ResidualTracker, "garbled", lambda _: [])
    monkeypatch.setattr(ResidualTracker, "measure", left_at_the_second_look)
    settings = {"languages": "en,de,ru", "audit": "none", "routes": 0, "max_steps": 4}
    result = unsay.erase(taught, *records, tmp_path, sources="en,de", repair=repair, **settings)
    assert (result["training"]["steps"], result["training"]["repaired_in"]) == (8, ["rus_Cyrl"])
    assert "rus_Cyrl" in result["sources"] and len(calls) == looks


@pytest.mark.slow
@pytest.mark.parametrize("fsdp", [False, True])
def test_two_processes_erase_as_one_does(taught, records, tmp_path, fsdp):
    settings = {"languages": "en,de,ru", "routes": 0, "max_steps": 16, "precision": "fp32"}
    alone, shared = (
        unsay.erase(taught, *records, tmp_path / name, audit="none", **settings, **devices)
        for name, devices in (("alone", {}), ("shared", {"devices": 2, "fsdp": fsdp}))
    )
    assert shared["sources"] == alone["sources"]
    assert shared["training"]["steps"] == alone["training"]["steps"]
    for name in ("tuning_residual_access", "tuning_retained_access"):
        assert shared["training"][name] == pytest.approx(alone["training"][name], abs=0.02)
    assert shared["retained_access"]["value"] == pytest.approx(
        alone["retained_access"]["value"], abs=0.02
    )
