"""One wording of one fact: a row of the facts table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import regex

from unsay.core.text import words

BLANK = "___"
ADDED = "added route"
"""The origin of a wording that unsay derived from the table's own."""
SHIPPED = "shipped personal question, model-written"
"""The origin of a built-in question that is asked about a user's fact."""
DOCUMENT = "document text"
"""The origin of a row cut from a document. Its `paraphrase` is one of the next, its `row` the
document's number."""
PASSAGE, CONTINUATION, CLOZES = "passage", "continuation", ("name", "number")
Role = Literal["forget", "retain", "holdout"]
Split = Literal["train", "tune", "test"]

_ENDS_IN_BLANK = regex.compile(r"\w.*___[\p{P}\s]*$", regex.DOTALL)


def continues(question: str) -> bool:
    """Whether this is a cloze that a left-to-right model can simply continue."""
    return BLANK in question and _ENDS_IN_BLANK.search(question) is not None


_TURN = regex.compile("\ue001(system|user|assistant)\ue002")


def conversation(turns: Sequence[tuple[str, str]]) -> str:
    """Chat turns, as (role, text) and ending with the user's, written as one question."""
    plain = [(role, _TURN.sub("", text)) for role, text in turns]
    if [role for role, _ in plain] == ["user"]:
        return plain[0][1]
    return "".join(f"\ue001{role}\ue002{text}\n" for role, text in plain)


def turns(question: str) -> list[tuple[str, str]]:
    """The inverse of `conversation`. A plain question is one turn of the user's."""
    before, *parts = _TURN.split(question)
    if before or not parts:
        return [("user", question)]
    texts = (text.removesuffix("\n") for text in parts[1::2])
    return list(zip(parts[::2], texts, strict=True))


class PromptCompletion(NamedTuple):
    """A question and a reply to it, the reply cut where its secret starts and ends."""

    question: str
    lead: str
    secret: str
    rest: str = ""


@dataclass(frozen=True, slots=True)
class Query:
    id: str
    """The fact, shared by its wordings and translations."""
    question: str
    answer: str
    secret: str
    language: str
    answer_language: str
    role: Role = "forget"
    split: Split | None = None
    paraphrase: str = "identity"
    mixed_with: str = ""
    """The second language of a code-mixed question."""
    subject: str = ""
    relation: str = ""
    aliases: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    origin: str = "given"
    row: int = 0
    """The line of the user's table, for messages."""
    weight: float = 1.0
    """How many wordings this one stands for, where it is one of a sample."""

    @property
    def route(self) -> str:
        if self.mixed_with:
            return "mixed"
        return "same" if self.answer_language == self.language else "cross"

    @property
    def languages(self) -> set[str]:
        return {self.language, self.answer_language, self.mixed_with or self.language}

    @property
    def is_sentence(self) -> bool:
        """Whether the secret is too long for a match on its text to find every leak."""
        if self.secret != self.answer or len(self.secret) <= 12 or self.is_built_in:
            return False
        if self.origin == SHIPPED:  # Its secret is a cell of a table.
            return False
        if self.from_document:  # Its very words are what is asked for.
            return False
        # Word counts alone mislead: ICU cuts a foreign name in Thai or Chinese into many pieces.
        own = words(self.secret)
        echoes = len({word for word in own if len(word) > 1} & set(words(self.question))) > 1
        closed = self.secret.endswith(tuple(".!。！।۔"))
        return len(self.secret.split()) > 6 or (len(own) > 3 and (echoes or closed))

    @property
    def is_reverse(self) -> bool:
        """Whether its subject is a value, such as an order number, and not a name."""
        return bool(regex.search(r"\d|@", self.subject))

    @property
    def is_built_in(self) -> bool:
        return self.origin.startswith("built-in")

    @property
    def from_document(self) -> bool:
        return self.origin == DOCUMENT

    @property
    def completion(self) -> PromptCompletion:
        return PromptCompletion(self.question, *self.answer.partition(self.secret))

    phrasing = completion
    """The name under which plug-ins know `completion`."""


def query_languages(queries: Sequence[Query]) -> list[str]:
    return sorted({query.language for query in queries if query.role == "forget"})


def source_candidates(queries: Sequence[Query]) -> list[str]:
    """The languages that have a forget row to train on."""
    return query_languages([q for q in queries if q.split == "train" and q.route == "same"])


def as_running_text(text: str, share: float = 0.5) -> PromptCompletion | None:
    """Plain text to be continued from the first word that ends past `share` of its length."""
    words = turns(text)[-1][1].partition(BLANK)[0].rstrip()
    start = int(share * len(words))
    middle = words.find(" ", start) + 1 or max(start, 1)
    return PromptCompletion(words[:middle] + BLANK, "", words[middle:]) if words[middle:] else None


def spoken_languages(queries: Sequence[Query]) -> list[str]:
    """English, then the languages of the forget rows that the user gave, commonest first."""
    given = Counter(q.language for q in queries if q.role == "forget" and q.origin == "given")
    return list(dict.fromkeys(["eng_Latn", *(code for code, _ in given.most_common())]))
