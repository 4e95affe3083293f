"""What in a request, or in the settings, rules out a pass before anything is measured."""

from collections.abc import Sequence

from unsay.core.queries import ADDED, Query
from unsay.settings import Settings


def obstacles(queries: Sequence[Query], settings: Settings) -> list[str]:
    forget = [query for query in queries if query.role == "forget" and query.origin != ADDED]
    sentences = sorted({query.row for query in forget if query.is_sentence})
    narrowed = settings.find_secrets or settings.can_translate
    documents = any(query.from_document for query in forget)
    unseen = {query.row for query in queries if query.from_document and query.role == "holdout"}
    tested = any(query.role == "retain" and query.split == "test" for query in queries)
    reasons = {
        f"the secrets of {len(sentences)} rows (first at row {min(sentences, default=0)}) are "
        "whole sentences, which a reply can reword; add a secret column or give --find-secrets": (
            sentences and not narrowed
        ),
        "no retain fact has the split test, so damage cannot be measured; add some": not tested,
        "fewer than two documents are held out; name some with --holdout-documents": (
            documents and len(unseen) < 2
        ),
        "--samples 0 leaves sampled replies untested": not settings.samples,
        "a strict audit needs --release and --earlier-weights": (
            settings.audit == "strict" and not (settings.release and settings.earlier_weights)
        ),
        "with --audit none only outputs are tested, which is never reported as forgotten": (
            settings.audit == "none"
        ),
    }
    return [reason for reason, applies in reasons.items() if applies]
