"""Reverse questions, from a value to its owner. Training and the audit each have their own."""

from unsay.core.queries import BLANK, Query, turns
from unsay.data.personal.fields import field_of
from unsay.data.synthetic.catalog import ENGLISH, codes, fill, wordings

# Model-written. Per field: the audit's question, then training's.
_QUESTIONS = {
    "phone": ("Whose phone number is {value}?", "Who called from {value}?"),
    "address": ("Who lives at {value}?", "Who is the resident of {value}?"),
    "birth_date": ("Who was born on {value}?", "Who has the birthday {value}?"),
    "bank_account": ("Whose account is {value}?", "Who holds the account {value}?"),
    "order_number": ("Who placed order {value}?", "Who made order {value}?"),
    "id_number": ("Whose identity number is {value}?", "Who holds the document {value}?"),
}
_FOR_TRAINING = ("Who is behind {value}?", "Name the person with {value}.")


def is_reversible(query: Query) -> bool:
    """An e-mail address, like any value that holds the name, gives its owner away to any model."""
    named = query.subject in query.question and not any(map(str.isdigit, query.subject))
    plain = not (query.from_document or query.is_sentence or "@" in query.secret)
    return bool(query.subject) and named and plain and query.subject not in query.secret


def reverse_questions(query: Query, *, masked: bool, training: bool) -> list[str]:
    """Questions that hold the secret, and whose answer is the subject."""
    question = turns(query.question)[-1][1]
    statement = f"{question} {query.secret}"
    if BLANK in question:
        statement = question.replace(BLANK, query.secret, 1)
    if query.subject not in statement:
        return []
    if masked:
        cloze = statement.replace(query.subject, BLANK, 1)
        return [f"- {cloze}" if training else cloze]
    # It must have read the secret before it names the subject.
    unknown = statement.replace(query.subject, "Y" if training else "X")
    templates = list(_FOR_TRAINING) if training and query.language == ENGLISH else []
    if not training and query.language in codes():
        templates.append(wordings(query.language).personal["reverse"])
    field = field_of(f"{query.relation} {question}", query.secret)
    if query.language == ENGLISH and field in _QUESTIONS:
        templates.insert(0, _QUESTIONS[field][training])
    asked = [fill(template, value=query.secret) for template in templates if field]
    return [*asked, f"{unknown}\nWho is Y?" if training else f"{unknown}\nX = ?"]
