"""What the default method does about facts that pretraining left half sure.

Levels cost such a model much of its other knowledge, and reach other languages only in part. So
these facts are suppressed, further than the sources need, under a wider projection.
"""

from collections.abc import Sequence
from dataclasses import replace

from unsay.evaluation.evaluator import Cell
from unsay.losses.methods import METHODS
from unsay.training.targets import is_personal

_MEMORISED = 0.9
_NPO = METHODS["npo-odds"]
SUPPRESSION = replace(_NPO, options=_NPO.defaults | {"multiplier": 3.0}, projected=(768, 384))
NOTE = (
    "These facts are world knowledge, so the default method suppressed them instead of levelling "
    "them. In the sources they may sink below values never seen, which can mark them."
)


def is_world_knowledge(forget: Sequence[Cell], retain: Sequence[Cell]) -> bool:
    """Whether the facts are neither personal data nor texts, and their like is not memorised."""
    if not retain or any(is_personal(c.query) or c.query.from_document for c in forget):
        return False
    return sum(cell.access or 0 for cell in retain) / len(retain) < _MEMORISED
