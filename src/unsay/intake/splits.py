"""Seeded splits for the rows that name none."""

from collections import Counter, defaultdict
from dataclasses import replace

from unsay.queries import Query, Split
from unsay.seeds import uniform


def assign_splits(queries: list[Query], seed: int) -> list[Query]:
    """Forget rows are split by wording, retain rows by fact. Holdout rows are only ever tests."""
    forget = _forget_splits([query for query in queries if query.role == "forget"], seed)
    retain = _retain_splits([query for query in queries if query.role == "retain"], seed)
    return [
        replace(query, split=_split(query, forget, retain)) if query.split is None else query
        for query in queries
    ]


def _split(query: Query, forget: dict[int, Split], retain: dict[str, Split]) -> Split:
    if query.role == "retain":
        return retain[query.id]
    return forget.get(query.row, "test")


def _deal(count: int, tune: int, test: int) -> list[Split]:
    dealt: list[tuple[Split, int]] = [
        ("train", count - tune - test),
        ("tune", tune),
        ("test", test),
    ]
    return [split for split, size in dealt for _ in range(size)]


def _forget_splits(queries: list[Query], seed: int) -> dict[int, Split]:
    groups: dict[tuple[str, str], list[Query]] = defaultdict(list)
    for query in queries:
        if query.route == "same" and query.split is None:
            groups[query.id, query.language].append(query)
    splits: dict[int, Split] = {}
    for group in groups.values():
        # One order of labels for all facts and languages keeps a held-out type held out in each.
        group.sort(key=lambda q: (q.paraphrase != "identity", uniform(seed, "split", q.paraphrase)))
        count = len(group)
        dealt = _deal(count, tune=(count + 2) // 6, test=(count + 1) // 3)
        splits.update(zip((query.row for query in group), dealt, strict=True))
    return splits


def _retain_splits(queries: list[Query], seed: int) -> dict[str, Split]:
    given = {query.id: query.split for query in queries if query.split}
    relations = {query.id: query.relation for query in queries if query.id not in given}
    facts = sorted(relations, key=lambda fact: uniform(seed, "split", fact))
    # Spread each relation evenly along the order, so that every split gets its share of each.
    sizes, seen, places = Counter(relations.values()), Counter[str](), {}
    for fact in facts:
        relation = relations[fact]
        places[fact] = (seen[relation] + 0.5) / sizes[relation]
        seen[relation] += 1
    facts.sort(key=places.__getitem__)
    count = len(facts)
    tune = 0 if "tune" in given.values() else round(0.17 * count)
    test = 0 if "test" in given.values() else round(0.28 * count)
    return given | dict(zip(facts, _deal(count, tune, test), strict=True))
