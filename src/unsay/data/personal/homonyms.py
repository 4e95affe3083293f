"""Two people of one name whom no table tells apart: their records contradict each other."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from unsay.core.errors import InputError
from unsay.data.personal.identity import Wanted, ambiguous, date_key
from unsay.data.personal.people import Detail
from unsay.data.personal.training import TrainingSearch
from unsay.data.personal.values import masked, value_key

_SINGLE = ("birth_date", "id_number")
_USUALLY_SINGLE = ("email", "phone", "address")
_LINKING_ROUNDS = 3


def _differs(first: Detail, second: Detail) -> bool:
    if first.field == "birth_date":
        return date_key(first.value) != date_key(second.value)
    return first.clues.isdisjoint(second.clues)


def _contradiction(details: Iterable[Detail]) -> list[Detail]:
    """Two birth dates, or two each of several kinds of contact. One such may be a second phone."""
    by_field: dict[str | None, list[Detail]] = defaultdict(list)
    for detail in details:
        known = by_field[detail.field]
        if not known or (not detail.in_table and all(_differs(detail, d) for d in known)):
            known.append(detail)
    doubled = [field for field in (*_USUALLY_SINGLE, *_SINGLE) if len(by_field[field]) > 1]
    return by_field[doubled[0]] if len(doubled) > 1 or {*doubled} & {*_SINGLE} else []


def settle(search: TrainingSearch, wanted: Wanted, has_row: bool, show_secrets: bool) -> bool:
    """Narrow the person to the records that their identifiers link, if others have their name.

    Returns:
        Whether there are such others.
    """
    person, keys = search.person, {*map(value_key, wanted.identifiers)}
    anchors = [replace(d, in_table=True) for d in person.details if d.in_table or d.key in keys]
    clashing = _contradiction(person.details)
    if keys and person.details and not (has_row or anchors):
        raise InputError(
            f"no record with the name {wanted.name.text!r} has the value in angle brackets"
        )
    if not clashing:
        return False
    if not anchors:
        raise ambiguous(wanted.name, [_describe(search, d, show_secrets) for d in clashing])
    person.details, person.has_homonym = anchors, True
    search.attribute()
    for _ in range(_LINKING_ROUNDS):
        search.discover_values([])
    return True


def _describe(search: TrainingSearch, detail: Detail, show_secrets: bool) -> str:
    record = next(r for r in search.records if search.person in r.people and detail.is_in(r.text))
    value = detail.value if show_secrets else masked(detail.value)
    return f"{search.where(record)} ({detail.label} {value})"
