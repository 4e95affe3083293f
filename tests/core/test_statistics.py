"""Bounds and intervals, against published and simulated values."""

import numpy as np
import polars as pl
import pytest

from unsay.core.statistics import auc_components, clopper_pearson_upper, leak_at, ratio_table, worst


def test_the_published_bounds():
    assert clopper_pearson_upper(0, 128, 0.01) == pytest.approx(0.035338, abs=1e-6)
    assert clopper_pearson_upper(0, 1024, 0.01) == pytest.approx(0.004487, abs=1e-6)
    assert clopper_pearson_upper(8, 8, 0.05) == 1
    assert [leak_at(2, leaks, 4) for leaks in (0, 1, 3)] == [0, 0.5, 1]
    assert auc_components(np.array([0.0, 1, 3]), np.array([1.0, 2])).tolist() == [0, 0.25, 1]


def test_the_interval_of_the_worst_group_covers_the_truth():
    random, groups, facts = np.random.default_rng(0), 4, 60
    places = {"group": np.repeat(range(groups), facts), "fact": np.tile(range(facts), groups)}
    draws = [random.normal(0.1, 0.3, groups * facts) for _ in range(100)]
    tables = (
        ratio_table(pl.DataFrame(places | {"top": top, "bottom": 1}), ["group"]) for top in draws
    )
    assert sum(found.low <= 0.1 <= found.high for found in map(worst, tables)) >= 92
