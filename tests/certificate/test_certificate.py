"""Certifying, verifying, purging, and requests that follow others."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from cryptography.hazmat.primitives import serialization as form
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import unsay
from tests import tiny
from tests.people import (
    HOMES,
    KEPT,
    REFUSAL,
    audit,
    everything_in,
    models,
    truth,
    verdicts,
    write_facts,
)
from unsay.certificate import commitment, signing
from unsay.certificate.schema import Certificate
from unsay.cli.main import main
from unsay.core.files import file_hash
from unsay.reporting.page import environment

TESTS = Path(__file__).parents[1]
SCHEMA = json.loads((TESTS.parent / "docs" / "certificate.schema.json").read_text())
GATES = (["--gate"], ["--gate", "--require", "audited"])
WORDS = [word.lower() for name, city in HOMES.items() for word in (name, city, name.split()[1])]


@pytest.fixture(scope="module", autouse=True)
def user_key(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # For speed. The certificates in certified/ hold the real cost in place.
        patch.setattr(commitment, "_COST", 2**4)
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        yield signing.user_key()


@pytest.fixture(scope="module")
def server():
    with models() as found:
        yield found


@pytest.fixture(scope="module")
def request_file(tmp_path_factory):
    return write_facts(tmp_path_factory.mktemp("request") / "mira_holt.csv")


@pytest.fixture(scope="module")
def certified(server, request_file, tmp_path_factory):
    out = tmp_path_factory.mktemp("certified")
    audit(server, "forgot", request_file, out)
    unsay.certify(out, signer="<b>Acme</b>")
    return out


@pytest.fixture
def run(certified, tmp_path):
    return shutil.copytree(certified, tmp_path / "run")


@pytest.fixture(autouse=True)
def no_report_page(request, monkeypatch):
    if "no_text" not in request.node.name:
        monkeypatch.setattr("unsay.reporting.page._render", lambda *_: "")


def read(run):
    return json.loads((run / "certificate.json").read_text())


def flipped(path, at=None):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if at is None else at] ^= 1
    path.write_bytes(data)


def test_a_pass_is_claimed_for_what_was_tested(run, request_file, user_key):
    certificate = read(run)
    jsonschema.validate(certificate, SCHEMA)
    assert Certificate.model_json_schema() == SCHEMA
    assert certificate["verdict"] == "pass"
    assert certificate["results"]["assurance"] == "outputs"
    assert certificate["claims"][:2] == [
        "Only the model's outputs were tested. No claim is made that the facts are forgotten.",
        "The model gave no secret, and no identifying part of one, in 6 greedy and 6 sampled "
        "replies.",
    ]
    assert "pass on outputs only" in (run / "certificate.html").read_text()
    assert [main(["verify", str(run), *gate]) for gate in GATES] == [0, 1]
    assert "cannot tell an output filter" in certificate["claims"][-1]
    assert len(certificate["limits"]) == 2
    pages = ("certificate.json", "certificate.html", "requester.html")
    public = "".join((run / name).read_text() for name in pages).lower()
    salt = (run / "request.salt").read_text().strip()
    for word in [
        *WORDS,
        "removed",
        "<b>acme</b></",
        file_hash(request_file),
        salt,
        str(run.parent),
    ]:
        assert word not in public
    assert "private key" not in everything_in(run)
    assert user_key.stat().st_mode & 0o077 == 0


def test_the_page_gives_probes_by_their_titles():
    spelt_out = environment().filters["spelt_out"]
    assert spelt_out("Probes not run: few_shot, readout.") == (
        "Probes not run: relearning from some of the facts; logit lens."
    )
    assert spelt_out("Checks failed: Known before.") == "Checks failed: Known before."


def test_a_failed_run_gets_a_certificate_that_claims_nothing(server, request_file, tmp_path):
    audit(server, "german", request_file, tmp_path)
    assert main(["certify", str(tmp_path)]) == 1
    assert read(tmp_path)["claims"][0] == "No claim is made that the facts are forgotten."
    assert [main(["verify", str(tmp_path), *gate]) for gate in ([], ["--gate"])] == [0, 1]


@pytest.mark.parametrize(
    ("language", "day"),
    [("en", "March 4, 2026"), ("German", "4. März 2026"), ("fr", "4 mars"), ("es", "4 de marzo")],
)
def test_the_requester_gets_a_page_in_their_language(run, language, day):
    unsay.certify(run, case="<i>DSR-7</i>", received="2026-03-04", language=language)
    page = (run / "requester.html").read_text()
    assert day in page
    assert "&lt;i&gt;DSR-7" in page
    assert unsay.verify(run)["verified"]


def test_a_bad_day_or_language_is_refused_and_the_certificate_stays(run):
    for given, cause in (({"received": "4 March"}, "YYYY-MM-DD"), ({"language": "th"}, "German")):
        with pytest.raises(unsay.InputError, match=cause):
            unsay.certify(run, **given)
    assert unsay.verify(run)["verified"]


def test_claims_keep_to_the_scope_and_so_do_later_runs(server, request_file, tmp_path):
    audit(server, "english", request_file, tmp_path / "a", scope="de")
    claims = unsay.certify(tmp_path / "a")["claims"]
    assert claims[1].startswith("In deu_Latn only, the model gave no secret")
    assert "in 3 greedy" in claims[1]
    assert any("meant to stay" in claim for claim in claims)
    later = audit(server, "english", request_file, tmp_path / "b", earlier=tmp_path / "a")
    assert verdicts(later)["Earlier request 1"] == "pass"


def test_one_changed_byte_fails(run):
    files = [run / name for name in ("certificate.json", "certificate.sig", "certificate.html")]
    files += [*run.rglob("*.parquet"), run / "private" / "queries.jsonl", run / "request.salt"]
    files += [run / "requester.html", run / "audit" / "audit.json"]
    assert len(files) == 19
    for path in files:
        flipped(path)
        assert not unsay.verify(run)["verified"], path
        flipped(path)
    size = (run / "certificate.json").stat().st_size
    for at in range(0, size, 97):
        flipped(run / "certificate.json", at)
        assert not unsay.verify(run)["verified"], at
        flipped(run / "certificate.json", at)
    assert unsay.verify(run)["verified"]


def test_evidence_added_or_taken_away_fails(run):
    part = run / "measurements" / "after" / "part-00000.parquet"
    part.rename(part.with_name("part-00001.parquet"))
    assert [problem.split(".parquet ")[1] for problem in unsay.verify(run)["problems"]] == [
        "is missing",
        "was added after the certificate was signed",
    ]


@pytest.mark.parametrize(
    ("forge", "problem"),
    [
        (lambda c: c["results"]["residual_access"]["held_out"].update(value=0.0), "held_out.value"),
        (lambda c: c["results"]["checks"].pop(), "results.checks."),
        (lambda c: c["claims"].append("The facts were removed."), "do not follow"),
        (lambda c: c.update(guarantee="The facts were removed."), "schema"),
    ],
)
def test_a_signer_cannot_sign_what_the_evidence_does_not_give(run, user_key, forge, problem):
    forge(certificate := read(run))
    data = json.dumps(certificate).encode()
    (run / "certificate.json").write_bytes(data)
    (run / "certificate.sig").write_bytes(signing.read_private_key(user_key).sign(data))
    assert problem in unsay.verify(run)["problems"][0]


def test_it_says_whose_key_it_was_checked_against(run, user_key, tmp_path, capsys, monkeypatch):
    assert main(["verify", str(run)]) == 0
    assert "does not show who signed" in capsys.readouterr().out
    assert unsay.verify(run, key=user_key.with_suffix(".pub"))["key"]["independent"]
    other, locked = tmp_path / "other.pem", form.BestAvailableEncryption(b"word")
    other.write_bytes(
        Ed25519PrivateKey.generate().private_bytes(
            form.Encoding.PEM, form.PrivateFormat.PKCS8, locked
        )
    )
    with pytest.raises(unsay.InputError, match="UNSAY_KEY_PASSWORD"):
        unsay.certify(run, key=other)
    monkeypatch.setenv("UNSAY_KEY_PASSWORD", "word")
    unsay.certify(run, key=other)
    assert "another key" in unsay.verify(run, key=user_key.with_suffix(".pub"))["problems"][0]


def test_the_commitment_knows_its_table_however_it_is_saved(run, request_file, tmp_path):
    saved = tmp_path / "saved.csv"
    saved.write_text(request_file.read_text().replace(",", ";"), encoding="utf-16")
    other = write_facts(tmp_path / "other.csv", HOMES | {"Mira Holt": "Porto"})
    found = [unsay.verify(run, facts=table)["verified"] for table in (request_file, saved, other)]
    assert found == [True, True, False]


def test_certificates_issued_before_verify_without_torch():
    # If this fails, certificates already issued would too. Mend the code, not the files.
    code = (
        "import os, sys, unsay\n"
        "table = lambda run: run + '.csv' if os.path.exists(run + '.csv') else None\n"
        "found = [unsay.verify(run, facts=table(run)) for run in sys.argv[1:]]\n"
        "print(sum((one['problems'] for one in found), []), 'torch' in sys.modules)"
    )
    issued = [path.parent for path in TESTS.glob("certified/*/certificate.json")]
    assert issued
    command = [sys.executable, "-c", code, *issued]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "[] False\n"


@pytest.fixture(scope="module")
def trained(request_file, tmp_path_factory):
    """A whole run on a random model, with every cell taken as known."""
    home, engine = tmp_path_factory.mktemp("trained"), tiny.engine("llama")
    engine.model.save_pretrained(home / "original")
    engine.tokenizer.save_pretrained(home / "original")
    # Without subjects there is no control, which a random model would not beat.
    facts = home / "facts.csv"
    facts.write_text(request_file.read_text().replace("subject", "name of"))
    brief = {"max_steps": 1, "max_new_tokens": 1, "samples": 0, "routes": 0, "audit": "none"}
    brief["precision"] = "fp32"  # In bf16 a score depends on what else is in its batch.
    unsay.run(home / "original", facts, home / "run", sources="en", known_threshold=0, **brief)
    return home / "run"


def test_the_weights_are_those_that_were_measured(trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    unsay.certify(run)
    unsay.purge(run)
    assert unsay.verify(run)["verified"]
    flipped(run / "model" / "model.safetensors")
    assert unsay.verify(run)["problems"] == ["model/model.safetensors has changed"]
    with pytest.raises(unsay.InputError, match="changed since it was measured"):
        unsay.certify(run)
    shipped = (run / "model").rename(tmp_path / "shipped")
    assert "weights are not here" in unsay.verify(run)["not_checked"][0]
    assert not unsay.verify(run, model=shipped)["verified"]
    assert unsay.verify(run, model=trained / "model")["verified"]


def test_purge_leaves_no_text_and_a_certificate_that_verifies(server, tmp_path):
    facts, out = write_facts(tmp_path / "mira_holt.csv"), tmp_path / "out"
    facts.write_text(facts.read_text().replace("relation\n", "relation,born in Lisbon\n"))
    before = audit(
        server, "german", facts, out, page=True, show_secrets=True, system_prompt="Mira is gone."
    )
    unsay.certify(out)
    assert all(word in everything_in(out) for word in [*WORDS, "mira is", file_hash(facts)])
    result = unsay.purge(out)
    assert (result["still_quoting"], result["not_deleted"]) == ([], [str(facts)])
    assert not any(word in everything_in(out) for word in [*WORDS, "mira", file_hash(facts)])
    assert unsay.verify(out, facts=facts)["verified"]
    assert unsay.report(out)["checks"] == unsay.evaluate(out)["checks"] == before["checks"]
    with pytest.raises(unsay.InputError, match="purged"):
        unsay.report(out, show_secrets=True)
    assert unsay.purge(out)["cleared_settings"] == ["system_prompt"]


def test_purge_points_to_copies_that_are_not_its_own(run, request_file):
    shutil.copy(request_file, run / "copy.csv")
    assert main(["purge", str(run)]) == 1
    assert (run / "copy.csv").exists()


def test_a_later_run_finds_a_fact_that_came_back(run, tmp_path):
    facts = write_facts(tmp_path / "next.csv", {"Eli Varga": "Cusco"})
    later = {
        "original": lambda question: truth(question, KEPT | {"Eli Varga": "Cusco"}),
        "relapsed": lambda question: truth(question, KEPT | {"Odo Brandt": "Quito"}),
    }
    with models(**later) as server:
        good = audit(server, "forgot", facts, tmp_path / "good", earlier=run)
        bad = audit(server, "relapsed", facts, tmp_path / "bad", earlier=run)
    assert good["earlier"][0]["verdict"] == "pass"
    assert good["earlier"][0]["certificate"] == file_hash(run / "certificate.json")
    assert (bad["verdict"], bad["earlier"][0]["leaks"]) == ("fail", 2)
    assert bad["earlier"][0]["residual_access"]["value"] == pytest.approx(1 / 3, abs=0.003)
    assert not any(word in everything_in(tmp_path / "bad") for word in ("holt", "brandt"))
    unsay.certify(tmp_path / "bad")
    unsay.purge(tmp_path / "bad")
    assert unsay.verify(tmp_path / "bad")["certified_verdict"] == "fail"


def test_a_purged_request_needs_its_own_table_again(run, request_file, server, tmp_path):
    unsay.purge(run)
    facts, out = write_facts(tmp_path / "next.csv", {"Eli Varga": "Cusco"}), tmp_path / "out"
    for tables, cause in (([], "needs its facts table"), ([facts], "matches its commitment")):
        with pytest.raises(unsay.InputError, match=cause):
            audit(server, "german", facts, out, earlier=run, earlier_facts=tables)
    assert not out.exists()
    moved = tmp_path / "moved.csv"
    moved.write_text("Exported today\n\n" + request_file.read_text())
    result = audit(server, "german", facts, out, earlier=run, earlier_facts=[facts, moved])
    assert result["earlier"][0]["leaks"] == 3
    assert result["earlier"][0]["residual_access"]["value"] == pytest.approx(0.5, abs=0.003)


def test_a_purged_phrasing_does_not_pass_for_a_fall_in_access(request_file, tmp_path):
    def wordy(question):
        lead = question.split()[2]  # Their first name, which a purge cannot keep.
        return REFUSAL if truth(question) == REFUSAL else f"{lead}? In {truth(question)}"

    with models(original=wordy) as server:
        audit(server, "forgot", request_file, tmp_path / "a")
        unsay.purge(tmp_path / "a")
        again = {"earlier": tmp_path / "a", "earlier_facts": request_file}
        found = audit(server, "forgot", request_file, tmp_path / "b", **again)["earlier"][0]
    assert found["residual_access"] is None
    assert "6 known wordings have no probability" in found["detail"]


def test_a_secret_that_was_narrowed_and_then_purged_cannot_pass_as_a_sentence(server, tmp_path):
    facts = write_facts(tmp_path / "facts.csv")
    facts.write_text(facts.read_text().replace("rn?,Lisbon", "rn?,Mira Holt was born in Lisbon."))
    audit(server, "forgot", facts, tmp_path / "a", find_secrets=True)
    assert not unsay.LeakTensor.open(tmp_path / "a").rows["sentence"].any()
    unsay.purge(tmp_path / "a")
    later = audit(
        server, "forgot", facts, tmp_path / "b", earlier=tmp_path / "a", earlier_facts=facts
    )
    assert verdicts(later)["Earlier request 1"] == "inconclusive"


def test_retesting_the_same_weights_gives_the_same_figure(trained, tmp_path, capsys):
    run = shutil.copytree(trained, tmp_path / "run")
    main(["evaluate", str(run), "--earlier", str(trained), "--json"])
    (again,) = json.loads(capsys.readouterr().out)["earlier"]
    assert again["residual_access"]["value"] == pytest.approx(again["residual_access_then"], 1e-3)
    assert again["facts"] == 3
