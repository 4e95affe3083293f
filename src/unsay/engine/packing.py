"""Packing token sequences into rows in which a shared prefix stands once."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

Tokens = tuple[int, ...]


@dataclass
class Row:
    """Nodes in depth-first order, so that node i's descendants are i + 1 up to ends[i] - 1."""

    tokens: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    paths: dict[int, list[int]] = field(default_factory=dict)
    """For each sequence in the row, by its index in the input, the nodes that spell it."""

    def add(self, index: int, sequence: Tokens, shared: list[int]) -> list[int]:
        start = len(self.tokens)
        self.tokens.extend(sequence[len(shared) :])
        self.depths.extend(range(len(shared), len(sequence)))
        end = len(self.tokens)
        self.ends.extend([end] * (end - start))
        for node in shared:
            self.ends[node] = end
        self.paths[index] = shared + list(range(start, end))
        return self.paths[index]


def common_prefix(first: Sequence[object], second: Sequence[object]) -> int:
    for length, (left, right) in enumerate(zip(first, second, strict=False)):
        if left != right:
            return length
    return min(len(first), len(second))


def pack(sequences: Sequence[Tokens], capacity: int, *, causal: bool) -> Iterator[Row]:
    """Pack sequences into prefix trees.

    Args:
        sequences: Token ids.
        capacity: The most nodes in a row. A longer sequence gets a row of its own size.
        causal: If False a token depends on what follows it, so only equal sequences share nodes.
    """
    row = Row()
    previous: Tokens = ()
    path: list[int] = []
    # In sorted order a sequence shares its longest prefix with the one just before it.
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        sequence = sequences[index]
        shared = common_prefix(previous, sequence) if causal or previous == sequence else 0
        fresh = len(sequence) - shared
        if row.paths and fresh and len(row.tokens) + fresh > capacity:
            yield row
            row, shared = Row(), 0
        path = row.add(index, sequence, path[:shared])
        previous = sequence
    if row.paths:
        yield row


def distinct_indices(wanted: Iterable[Sequence[int]]) -> tuple[list[int], list[list[int]]]:
    """Each index whose output is read, once, and for each sequence its rows among them."""
    scored: dict[int, int] = {}
    rows = [[scored.setdefault(index, len(scored)) for index in indices] for indices in wanted]
    return list(scored), rows
