"""Finding a secret in text, in any usual form and any script. See docs/leaks.md.

Where a reading is in doubt it counts as a leak: a missed one is the worse error.
"""

from unsay.core.matching.clues import clues, required_clues
from unsay.core.matching.search import Text, leaks, same_value
from unsay.core.matching.values import NearMiss
from unsay.core.matching.views import Span

__all__ = ["NearMiss", "Span", "Text", "clues", "leaks", "required_clues", "same_value"]
