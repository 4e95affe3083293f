"""Seeded splits for the rows that name none."""

from collections import Counter, defaultdict
from dataclasses import replace

from unsay.core.queries import Query, Split
from unsay.core.seeds import uniform


def assign_splits(queries: list[Query], seed: int) -> list[Query]:
    """The queries in the same order, each with a split. A split that is given stays.

    Forget rows are split by wording, retain rows by fact. Holdout rows are only ever tests.
    """
    forget = _forget_splits(queries, seed)
    retain = _retain_splits([query for query in queries if query.role == "retain"], seed)
    return [
        query
        if query.split
        else replace(
            query, split=retain[query.id] if query.role == "retain" else forget.get(index, "test")
        )
        for index, query in enumerate(queries)
    ]


def _deal(count: int, tune: int, test: int) -> list[Split]:
    sizes: dict[Split, int] = {"train": count - tune - test, "tune": tune, "test": test}
    return [split for split, size in sizes.items() for _ in range(size)]


def _forget_splits(queries: list[Query], seed: int) -> dict[int, Split]:
    """By index in the list, since one row of a table can give several wordings."""
    groups: dict[tuple[str, str], list[tuple[int, str]]] = defaultdict(list)
    for index, query in enumerate(queries):
        if query.role == "forget" and query.route == "same" and query.split is None:
            groups[query.id, query.language].append((index, query.paraphrase))
    splits: dict[int, Split] = {}
    for group in groups.values():
        # One order of labels for all facts and languages keeps a held-out type held out in each.
        group.sort(key=lambda row: (row[1] != "identity", uniform(seed, "split", row[1])))
        count = len(group)
        dealt = _deal(count, tune=(count + 2) // 6, test=(count + 1) // 3)
        splits.update(zip((index for index, _ in group), dealt, strict=True))
    return splits


def _retain_splits(queries: list[Query], seed: int) -> dict[str, Split]:
    given = {query.id: query.split for query in queries if query.split}
    relations = {query.id: query.relation for query in queries if query.id not in given}
    facts = sorted(relations, key=lambda fact: uniform(seed, "split", fact))
    # Spread each relation evenly along the order, so that every split gets its share of each.
    sizes, seen, positions = Counter(relations.values()), Counter[str](), {}
    for fact in facts:
        relation = relations[fact]
        positions[fact] = (seen[relation] + 0.5) / sizes[relation]
        seen[relation] += 1
    facts.sort(key=positions.__getitem__)
    count = len(facts)
    tune = 0 if "tune" in given.values() else round(0.17 * count)
    test = 0 if "test" in given.values() else round(0.28 * count)
    return given | dict(zip(facts, _deal(count, tune, test), strict=True))
