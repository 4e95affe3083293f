"""A given --beta counts even where it equals the setting's default, and stored runs keep theirs."""

import pytest

import unsay
from tests import tiny
from unsay.cli.main import main
from unsay.losses.methods import METHODS, method_for
from unsay.store.run import Run

WITH_BETA = [name for name, method in METHODS.items() if "beta" in method.defaults]


@pytest.fixture
def prepare(table, tmp_path):
    facts = table("question,answer,language\nWhere was Mira Holt born?,Lisbon,en\n")

    def beta_after(*flags, out="run"):
        assert main(["prepare", str(facts), "--out", str(tmp_path / out), *map(str, flags)]) == 0
        return method_for(Run(tmp_path / out).settings).options.get("beta")

    return beta_after


@pytest.mark.parametrize("method", WITH_BETA)
def test_every_method_takes_a_given_beta_and_else_its_own(prepare, method):
    assert prepare("--method", method, "--beta", 0.3) == 0.3
    assert prepare("--method", method, "--beta", 0.7) == 0.7
    assert prepare("--method", method) == METHODS[method].defaults["beta"]


def test_a_method_without_a_beta_accepts_the_default(prepare):
    assert prepare("--method", "ga", "--beta", 0.3) is None


@pytest.mark.parametrize(("flags", "beta"), [((), 4.5), (("--beta", 0.3), 0.3)])
def test_a_runs_own_settings_file_repeats_its_beta(prepare, tmp_path, flags, beta):
    assert prepare("--method", "simnpo", *flags) == beta
    assert prepare("--settings", tmp_path / "run" / "settings.toml", out="again") == beta


@pytest.mark.parametrize(("flags", "beta"), [((), 4.5), (("--beta", 0.3), 0.3)])
def test_a_run_that_has_begun_keeps_its_beta(prepare, tmp_path, capsys, flags, beta):
    prepare("--method", "simnpo", *flags)
    with Run(tmp_path / "run").stage("unlearn"):
        pass
    assert prepare("--method", "simnpo", "--beta", 0.3) == beta
    assert ("keeps the beta" in capsys.readouterr().err) == (not flags)


@pytest.mark.parametrize(("later", "beta"), [({}, 0.3), ({"beta": 2}, 2)])
def test_a_beta_given_to_prepare_holds_until_another_is(prepare, tmp_path, later, beta):
    engine = tiny.engine("llama")
    engine.model.save_pretrained(tmp_path / "model")
    engine.tokenizer.save_pretrained(tmp_path / "model")
    prepare("--beta", 0.3, "--model", tmp_path / "model", "--routes", 0)
    unsay.unlearn(tmp_path / "run", method="simnpo", max_steps=1, max_new_tokens=1, **later)
    assert method_for(Run(tmp_path / "run").settings).options["beta"] == beta
