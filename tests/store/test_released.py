"""What an earlier release stored still opens. tests/released is never regenerated."""

import json
import shutil
from pathlib import Path

import pytest

import unsay
from unsay.legacy.upgrade import upgrade
from unsay.settings import Settings
from unsay.store.run import Run


@pytest.fixture
def stored(tmp_path):
    """SmolLM2 on examples/capitals.csv, without its weights and replies."""
    return shutil.copytree(Path(__file__).parents[1] / "released" / "run-1", tmp_path / "run")


def test_a_stored_run_gives_the_figures_it_gave(stored):
    then = json.loads((stored / "summary.json").read_text())
    now = unsay.report(stored)
    for key in ("verdict", "sources", "replies", "training"):
        assert now[key] == then[key]
    assert now["retained_access"] == pytest.approx(then["retained_access"])
    assert now["residual_access"]["source"] == pytest.approx(then["residual_access"]["source"])
    assert len(Run.existing(stored).read_queries()) >= then["coverage"]["wordings"]


@pytest.fixture
def audited(tmp_path):
    """A testbed's run with a quick audit of format 2, without its weights."""
    return shutil.copytree(Path(__file__).parents[1] / "released" / "run-2", tmp_path / "run")


def test_a_stored_audit_keeps_its_rules_and_is_certified_in_its_format(audited, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(audited.parent))
    then, now = json.loads((audited / "summary.json").read_text()), unsay.report(audited)
    assert now["checks"] == then["checks"]
    verdicts = (
        {f["name"]: (f["verdict"], f["value"]) for f in summary["audit"]["findings"]}
        for summary in (then, now)
    )
    assert next(verdicts) == next(verdicts)
    unsay.certify(audited)
    assert json.loads((audited / "certificate.json").read_text())["format"] == 1
    assert unsay.verify(audited)["verified"]


def test_a_run_that_began_with_the_former_default_method_continues_with_it(audited):
    run = Run.existing(audited)
    run.configure(Settings.checked(run.settings.model_dump(exclude={"method", "target", "beta"})))
    assert Run.existing(audited).settings.method == "npo-odds" != Settings().method


def test_measuring_a_stored_run_again_keeps_its_certificate_verifiable(audited, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(audited.parent))
    unsay.certify(audited)
    upgrade(Run.existing(audited))
    assert unsay.verify(audited / "format-1")["verified"]
    assert not Run.existing(audited).done("after")


def test_leave_to_send_facts_away_is_not_inherited(stored):
    run = Run.existing(stored)
    run.configure(run.revised({"allow_remote": True}))
    assert run.settings.allow_remote
    assert not Run.existing(stored).revised({}).allow_remote


def test_a_stored_run_accepts_its_own_settings_and_refuses_a_later_one(stored):
    run = Run.existing(stored)
    run.configure(run.revised({}))
    with pytest.raises(unsay.InputError, match="repair = 0"):
        run.configure(run.revised({"repair": 1}))


def test_a_run_that_began_with_another_default_encoder_continues_with_it(tmp_path):
    run = Run.existing(
        shutil.copytree(Path(__file__).parents[1] / "certified/audited", tmp_path / "r")
    )
    asked = run.settings.model_dump(exclude={"encoder"})
    run.configure(Settings.checked(asked))
    assert "MiniLM" in Run.existing(run.path).settings.encoder
    with pytest.raises(unsay.InputError, match="encoder = "):
        run.configure(Settings.checked(asked | {"encoder": Settings().encoder}))
