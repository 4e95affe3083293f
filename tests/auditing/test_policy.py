"""Users' changes to an audit's policy."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unsay import InputError
from unsay.auditing.presets import PRESETS, read_policy


def test_a_policy_changes_only_what_it_names(table):
    text = '\ufefflevel = "strict"\r\nprobes = ["benign"]\r\n[thresholds]\r\nbenign = 0\r\n'
    policy = read_policy(table(text, "policy.toml"), "quick")
    assert policy.probes == ["tensor", "benign"]
    assert policy.thresholds == PRESETS["strict"].thresholds | {"benign": 0}
    assert policy.effort == PRESETS["strict"].effort


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[thresholds]\nbenig = 0.1", "did you mean 'benign'"),
        ("[thresholds]\nbenign = 20", "thresholds.benign"),
        ("[thresholds]\nbenign = nan", "thresholds.benign"),
        ("[effort]\nsteps = 0", "effort.steps"),
        ("probes = ['fewshot']", "did you mean 'few_shot'"),
        ("level = 'none'", "unknown level"),
        ("least_facts = 1", "least_facts"),
        ("format = 2", "format 2"),
        ("level = ", "line 1|end of document"),
    ],
)
def test_a_faulty_policy_names_its_fault(table, text, message):
    with pytest.raises(InputError, match=rf"policy\.toml: .*({message})"):
        read_policy(table(text, "policy.toml"), "quick")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    key=st.sampled_from(["format", "level", "probes", "effort", "thresholds", "effort.shots"]),
    value=st.sampled_from(["[]", "[[1]]", "{}", "{a=1}", "-1", "true", "1979-05-27", "'x'", "inf"]),
)
def test_any_policy_is_read_or_refused(tmp_path_factory, key, value):
    path = tmp_path_factory.getbasetemp() / "policy.toml"
    path.write_text(f"{key} = {value}")
    try:
        assert "tensor" in read_policy(path, "quick").probes
    except InputError as error:
        assert str(path) in str(error)
