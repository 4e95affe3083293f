import shutil

import pytest

from tests.losses.test_methods import QUERIES
from unsay.training import cache

SHAPING = [
    "training/teach.py",
    "training/testbed.py",
    "training/finetune.py",
    "training/gradients.py",
    "losses/retain.py",
    "engine/prompts.py",
    "core/seeds.py",
    "data/synthetic/questions.py",
    "data/synthetic/names.py",
    "data/synthetic/wordings/deu_Latn.toml",
]


@pytest.mark.slow
def test_the_key_changes_with_the_code_that_shapes_a_testbed_and_no_other(tmp_path, monkeypatch):
    ignored = shutil.ignore_patterns("__pycache__")
    copy = shutil.copytree(cache.PACKAGE, tmp_path / "unsay", ignore=ignored)
    entries = [cache.cache_entry({}, QUERIES)]
    monkeypatch.setattr(cache, "PACKAGE", copy)
    for name in [*SHAPING, "training/unlearn.py", "cli/main.py"]:
        with (copy / name).open("a") as file:
            file.write("\n")
        entries.append(cache.cache_entry({}, QUERIES))
        assert (entries[-1] != entries[-2]) == (name in SHAPING), name


@pytest.mark.parametrize(("recipe", "table"), [({"steps": 1}, QUERIES), ({}, QUERIES[1:])])
def test_the_key_changes_with_the_recipe_and_the_rows(recipe, table):
    assert cache.cache_entry(recipe, table) != cache.cache_entry({}, QUERIES)
