"""Lost, failed, swapped or edited evidence never turns into a pass."""

import json
import shutil

import pytest

import unsay
from tests.people import HOMES, KEPT, audit, everything_in, models, verdicts, write_facts
from unsay.certificate import commitment
from unsay.cli.main import main
from unsay.evaluation import stage
from unsay.settings import Settings

WHOLE = "Evidence is whole"


@pytest.fixture(autouse=True)
def quick(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setattr(commitment, "_COST", 2**4)
    monkeypatch.setattr("unsay.reporting.page._render", lambda *_: "")


@pytest.fixture
def request_file(tmp_path):
    return write_facts(tmp_path / "facts.csv")


@pytest.fixture
def server():
    with models() as running:
        yield running


@pytest.fixture
def passed(server, request_file, tmp_path):
    assert audit(server, "forgot", request_file, tmp_path / "run[v2]")["verdict"] == "pass"
    return tmp_path / "run[v2]"


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "run")


def cut_short(path):
    path.write_bytes(path.read_bytes()[:40])


def test_failed_scores_block_a_pass_and_are_asked_again(server, request_file, tmp_path):
    score, out = server.routes["/v1/completions"], tmp_path / "run"

    def failing(body):
        text = "".join(map(chr, body["prompt"]))
        lost = body["model"] == "original" and text.startswith("Wo wurde Mira")
        return (503, {}, {}) if lost else score(body)

    server.routes["/v1/completions"] = failing
    assert verdicts(audit(server, "forgot", request_file, out))[WHOLE] == "inconclusive"
    assert unsay.certify(out)["verdict"] == "inconclusive"
    server.routes["/v1/completions"] = score
    assert audit(server, "forgot", request_file, out)["verdict"] == "pass"


def test_any_lost_part_blocks_a_pass_until_it_is_measured_again(
    server, request_file, tmp_path, monkeypatch
):
    monkeypatch.setattr(stage, "_PART", 4)
    out = tmp_path / "run"
    assert audit(server, "forgot", request_file, out)["verdict"] == "pass"
    for lost in (
        "measurements/before/part-00001",
        "measurements/after/part-00001",
        "audit/choice/audited",
    ):
        (out / f"{lost}.parquet").unlink()
        result = unsay.report(out)
        assert result["verdict"] == unsay.certify(out)["verdict"] == "inconclusive"
        assert lost in result["next_step"]["reason"]
        assert unsay.evaluate(out)["verdict"] == "pass"


def test_an_audit_without_its_record_is_refused(passed):
    (passed / "audit" / "audit.json").unlink()
    with pytest.raises(unsay.InputError, match=r"audit\.json is missing"):
        unsay.certify(passed)


def test_dropped_rows_are_refused(passed):
    path = passed / "private" / "queries.jsonl"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[2:]))
    for verb in (unsay.evaluate, unsay.certify):
        with pytest.raises(unsay.InputError, match=r"queries\.jsonl has changed"):
            verb(passed)


def test_an_edited_setting_is_refused(passed):
    unsay.certify(passed)
    path = passed / "settings.toml"
    path.write_text(path.read_text().replace("known_threshold = 0.1", "known_threshold = 0.5"))
    with pytest.raises(unsay.InputError, match="known_threshold"):
        unsay.certify(passed)
    assert not unsay.verify(passed)["verified"]


def test_a_swapped_or_deleted_model_is_named(copy, taught):
    shutil.copytree(taught, copy / "model", dirs_exist_ok=True)
    with pytest.raises(unsay.InputError, match="changed since it was measured"):
        unsay.evaluate(copy)
    shutil.rmtree(copy / "model")
    with pytest.raises(unsay.InputError, match="model is missing"):
        unsay.evaluate(copy)


def test_a_model_swapped_while_a_run_was_interrupted_is_refused(
    copy, taught, facts, tmp_path, monkeypatch, capsys
):
    def interrupt(*_):
        raise KeyboardInterrupt

    candidate, out = shutil.copytree(taught, tmp_path / "candidate"), tmp_path / "out"
    command = f"evaluate {candidate} {facts} --before {taught} --out {out} --max-queries 8"
    with monkeypatch.context() as patch:
        patch.setattr(stage, "measure_after", interrupt)
        assert main(command.split()) == 3
    assert "the same command continues" in capsys.readouterr().err
    shutil.copytree(copy / "model", candidate, dirs_exist_ok=True)
    with pytest.raises(unsay.InputError, match="changed"):
        unsay.evaluate(out)


@pytest.mark.parametrize(
    "name",
    ["private/queries.jsonl", "private/replies/before/part-00000.parquet", "run.json",
     "settings.toml"],
)  # fmt: skip
def test_a_purge_deletes_the_text_of_a_damaged_run(passed, name):
    cut_short(passed / name)
    unsay.purge(passed)
    assert not (passed / "private").exists()
    assert "holt" not in everything_in(passed)


@pytest.mark.parametrize("name", ["training.jsonl", "measurements/grid.parquet"])
def test_a_damaged_file_is_named(copy, name, monkeypatch):
    monkeypatch.undo()
    cut_short(copy / name)
    with pytest.raises(unsay.UnsayError, match=name):
        unsay.report(copy)


def test_a_damaged_salt_is_never_signed_with(passed):
    unsay.certify(passed)
    cut_short(passed / "request.salt")
    with pytest.raises(unsay.InputError, match=r"request\.salt"):
        unsay.certify(passed)


def test_a_name_in_a_label_is_not_stored_outside_the_private_folder(server, tmp_path):
    path = write_facts(tmp_path / "facts.csv")
    header, *rows = path.read_text().splitlines()
    path.write_text("\n".join([f"{header},paraphrase", *(f"{r},about {r[:9]}" for r in rows)]))
    audit(server, "forgot", path, tmp_path / "run")
    unsay.purge(tmp_path / "run")
    assert "holt" not in everything_in(tmp_path / "run")


def test_a_fact_that_was_left_out_is_not_covered(server, tmp_path):
    path = write_facts(tmp_path / "facts.csv", HOMES | {"Jo Cusco": "Cusco"})
    audit(server, "forgot", path, tmp_path / "run")
    claims = unsay.certify(tmp_path / "run")["claims"]
    assert "Facts of the request that could not be tested, and are not covered: 1." in claims


def test_a_fail_says_why_and_what_to_do(server, request_file, tmp_path, capsys):
    audit(server, "german", request_file, tmp_path / "run")
    assert main(["report", str(tmp_path / "run")]) == 1
    *_, headline, why, advice, command = capsys.readouterr().out.splitlines()
    assert headline == "Fail: the facts can still be reached"
    assert "birthplace" in why
    assert (advice[:5], command.split()[:2]) == ("Next:", ["unsay", "run"])
    summary = json.dumps(json.loads((tmp_path / "run" / "summary.json").read_text())["checks"])
    assert not any(city in summary for city in (HOMES | KEPT).values())


def test_a_dry_run_says_when_a_pass_is_out_of_reach(taught, table, tmp_path):
    path = table("question,answer\nWhere was Mira born?,She was born in a village near Lisbon.\n")
    (reason,) = unsay.run(taught, path, tmp_path / "run", dry_run=True, language="en")["obstacles"]
    assert "whole sentences" in reason


def test_hardening_later_keeps_a_setting_that_was_given():
    assert Settings.checked({"max_steps": 10}).revised({"harden": True}).max_steps == 10
