"""What a report calls facts and kinds of prompt, without quoting the request."""

from collections import Counter
from collections.abc import Sequence

from unsay.core.matching import Text
from unsay.core.queries import Query
from unsay.core.text import fold
from unsay.data.personal.fields import TITLES, field_of
from unsay.data.synthetic import catalog

_LONGEST_LABEL = 40


def name_parts(subject: str) -> set[str]:
    """Its words or, in a script without spaces, the character that is often the family name."""
    words = fold(subject).split()
    return (
        {words[0][0]}
        if len(words) == 1 and not words[0].isascii() and len(words[0]) <= 4
        else {word for word in words if len(word) > 2}
    )


class Labels:
    def __init__(self, facts: Sequence[Query]) -> None:
        self._numbers: dict[str, int] = {}
        subjects = {query.subject for query in facts if not query.is_reverse}
        self.categories = {
            query.id: "name"
            if query.secret in subjects
            else field_of(f"{query.relation} {query.question}", query.secret) or "other"
            for query in facts
        }
        names = {query.id: self._name(query) for query in facts}
        counts = Counter(names.values())
        self.facts = {
            query.id: name if name and counts[name] == 1 else _numbered(query, name)
            for query in facts
            for name in [names[query.id]]
        }

    def _name(self, query: Query) -> str:
        if query.from_document:
            return ""
        title, relation = (
            TITLES.get(self.categories[query.id], ""),
            query.relation.replace("_", " "),
        )
        inferred = query.relation == query.question.replace(query.subject or "\0", "X")
        if inferred or len(relation) > _LONGEST_LABEL or _quotes(relation, query):
            return title
        evident = not title or not set(title.split()).isdisjoint(fold(relation).split())
        return relation or title if evident or not relation else f"{relation} ({title})"

    def paraphrase(self, query: Query) -> str:
        label = query.paraphrase
        if label in catalog.PARAPHRASE_TYPES or label == "identity" or not _quotes(label, query):
            return label
        return f"label {self._numbers.setdefault(label, len(self._numbers) + 1)}"


def _numbered(query: Query, name: str) -> str:
    number = f"document {query.row}" if query.from_document else f"row {query.row}"
    return f"{name} in {number}" if name else number


def _quotes(label: str, query: Query) -> bool:
    closed = "".join(filter(str.isalnum, fold(label)))
    named = ("".join(filter(str.isalnum, word)) for word in name_parts(query.subject))
    return any(word and word in closed for word in named) or Text(label).holds(query.secret)
