"""Columns that are not read, yet seem to say which rows are to be forgotten."""

import re
from collections import Counter, defaultdict
from functools import lru_cache

from unsay.core.errors import InputError
from unsay.core.queries import Role
from unsay.data.columns import IGNORE
from unsay.data.formats.headers import Cells
from unsay.data.languages import name_words
from unsay.data.rows import ROLES

_FORGET = re.compile("forget|forgot|unlearn|eras|delet|remov")
_KEEP = re.compile("retain|keep|kept|h[oe]ld")
_NEGATIONS = {"no", "not", "non", "never", "dont", "don"}
_YES = {"yes", "y", "true", "t", "1", "1.0", "x", "✓", "ja", "oui", "sí", "si"}
_NO = {"no", "n", "false", "f", "0", "0.0", "nein", "non"}
_MOST_VALUES = 50


@lru_cache(maxsize=2**12)
def _flagged_role(header: str) -> Role | None:
    """The role of a row that says yes under a header such as `to_delete` or `keep`."""
    words = name_words(header)
    if any(map(_KEEP.match, words)):
        return "retain"
    if any(map(_FORGET.match, words)):
        return "retain" if _NEGATIONS & {*words} else "forget"
    return None


class RoleHints:
    """Ignoring such a column would unlearn rows that were meant to stay."""

    def __init__(self) -> None:
        self._rows = 0
        self._flags: dict[str, Counter[str]] = defaultdict(Counter)

    def see(self, cells: Cells, unread: list[str], assumed: Role | None) -> None:
        """Look at the `unread` cells of a row with no role. Raises if one names another role."""
        self._rows += 1
        for name in unread:
            value = cells[name]
            text = str(value).strip().casefold() if isinstance(value, str | bool) else ""
            if (role := ROLES.get(text, "forget")) not in ("forget", assumed):
                raise InputError(
                    f"the column {name!r} says {role}, so give --columns role={name}, "
                    f"or else {IGNORE}={name}"
                )
            if text and _flagged_role(name):
                seen = self._flags[name]
                seen[text if len(seen) < _MOST_VALUES else "..."] += 1

    def check(self, where: object) -> None:
        """Refuse a column of yes and no under such a header, unless it says to forget every row."""
        for name, values in self._flags.items():
            is_flag = {*values} <= _YES | _NO or {*values} & {"yes", "no", "true", "false"}
            all_yes = {*values} <= _YES and values.total() == self._rows
            if is_flag and not (all_yes and _flagged_role(name) == "forget"):
                raise InputError(
                    f"{where}: the column {name!r} seems to mark which rows to forget. Write "
                    f"forget or retain in a column named role, or give --columns {IGNORE}={name}"
                )
