"""Transfer between translations of a document, as far as they spell its names alike."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unsay.core.queries import CLOZES, Query
from unsay.selection.cover import Transfer


def with_shared_spelling(transfer: Transfer, retain: Sequence[Query]) -> Transfer:
    """Averages the gradients' similarity with the share of a target's names that a source has.

    Unlearning a document mostly takes away the very words of its names, in any language. The
    gradients understate that, since the sentences around one name differ. A target without names
    or numbers, as in a table of facts, keeps its similarities.
    """
    index = {code: number for number, code in enumerate(transfer.languages)}
    clozes = [query for query in retain if query.paraphrase in CLOZES and query.language in index]
    spelt_in: dict[tuple[str, str], set[int]] = defaultdict(set)
    for query in clozes:
        for word in query.secret.split():
            spelt_in[query.id, word].add(index[query.language])
    shared = np.zeros_like(transfer.similarity)
    for query in clozes:
        words = query.secret.split()
        for word in words:
            shared[list(spelt_in[query.id, word]), index[query.language]] += 1 / len(words)
    names, similarity = shared.diagonal(), transfer.similarity.copy()
    named = names > 0
    similarity[:, named] = (similarity[:, named] + shared[:, named] / names[named]) / 2
    return replace(transfer, similarity=similarity)
