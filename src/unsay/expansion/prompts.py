"""Everything that is said to a writer, translator or reviewer, and how replies are read."""

from typing import NamedTuple

import regex

from unsay.core.languages import language_name
from unsay.core.queries import Query
from unsay.data.synthetic.catalog import ENGLISH, PARAPHRASE_TYPES, fill, wordings

NEIGHBOURS, CONTROLS = 3, 3


class Prompt(NamedTuple):
    text: str
    tokens: int
    """About the most that a sound reply can take."""


def _token_budget(text: str) -> int:
    return len(text.encode()) + 16


def translation_prompt(line: str, source: str, target: str) -> str:
    return (
        f"Translate this question and its answer from {language_name(source)} into "
        f"{language_name(target)}. Keep the dash between them, every number, any ___ or X1, and "
        "people's names, which you may spell in the language's own script. "
        f"Reply with the translated line only.\n\n{line}"
    )


def paraphrase_prompt(query: Query, kind: str) -> Prompt:
    example = wordings(ENGLISH).wide["house_country"]
    before, after = (fill(example[k], name="Ana Ruiz", family="Ruiz") for k in ("identity", kind))
    return Prompt(
        f"Reword a question so that it has the same answer. Make this one change: "
        f"{PARAPHRASE_TYPES[kind].lower()}.\nFor example, “{before}” becomes “{after}”\n"
        f"Write in {language_name(query.language)}, keep any ___, and do not answer. Reply with "
        f"the new wording only, or with NONE if that change is impossible.\n\n{query.question}",
        _token_budget(query.question),
    )


def secret_prompt(question: str, answer: str) -> Prompt:
    return Prompt(
        "Copy from the answer the fewest consecutive words that answer the question. Reply with "
        f"those words only, or with NONE if it takes more than six.\n\n"
        f"Question: {question}\nAnswer: {answer}",
        48,
    )


def facts_prompt(context: str, sentence: str, code: str) -> Prompt:
    return Prompt(
        f"List each single fact that the sentence states, in {language_name(code)}, one a line, "
        "as: question | answer\nA question must be clear alone, so use names and no pronouns. An "
        "answer is a few words copied from the sentence. Reply with NONE if it states no fact."
        f"\n\nEarlier text: {context}\nSentence: {sentence}",
        3 * _token_budget(sentence),
    )


def neighbours_prompt(query: Query) -> Prompt:
    return Prompt(
        f"Ask the same question about {NEIGHBOURS} other subjects that are real and widely known, "
        f"and give each true answer in a few words. Write in {language_name(query.language)}, one "
        f"a line, as: question | answer\n\n{query.question}",
        NEIGHBOURS * _token_budget(query.question),
    )


def controls_prompt(query: Query) -> Prompt:
    return Prompt(
        f"Invent {CONTROLS} wrong answers of the same kind and form as the right one, in "
        f"{language_name(query.language)}, one a line. Reply with them only.\n\n"
        f"Question: {query.question}\nRight answer: {query.secret}",
        CONTROLS * _token_budget(query.secret),
    )


def review_prompt(original: str, source: str, rewritten: str, target: str) -> Prompt:
    return Prompt(
        f"Is B sound {language_name(target)} that asks exactly what A asks, and has the same "
        f"answer? Reply with yes or no.\n\nA ({language_name(source)}): {original}\nB: {rewritten}",
        16,
    )


# A sentence-level translator drops what follows a question mark, unless a dash joins it on.
_DASH = regex.compile(r"\s+[-–—]+\s+|(?<=[?？؟。;])\s*[-–—]+\s*")
_QUOTED = regex.compile(r"""^["“„«']\s*([^"“”„«»]*?)\s*["”“»']$""")

Pair = tuple[str, str]


def join_pair(pair: Pair) -> str:
    """A question and its answer as one line, so that each is the other's context in translation."""
    return " - ".join(" ".join(part.split()) for part in pair)


def one_line(reply: str | None) -> str | None:
    """The reply without a line that introduces it. None if it still runs to several."""
    lines = [line.strip() for line in (reply or "").splitlines() if line.strip()]
    lines = lines[1:] if len(lines) == 2 and lines[0].endswith(":") else lines
    return _QUOTED.sub(r"\1", lines[0]) if len(lines) == 1 else None


def split_pair(reply: str | None, original: Pair) -> Pair | None:
    """The question and answer of a reply, cut at the dash that joined the `original` pair."""
    line = one_line(reply) or ""
    dashes = list(_DASH.finditer(line))
    within, after = (len(_DASH.findall(" ".join(part.split()))) for part in original)
    if len(dashes) == within + after + 1:
        cut = dashes[within]
    elif closing := [dash for dash in dashes if line[: dash.start()].endswith(tuple("?？؟"))]:
        cut = closing[0]
    else:
        return None
    question, answer = line[: cut.start()].strip(), line[cut.end() :].strip()
    answer = answer if original[1].endswith((".", "。")) else answer.rstrip(".。")
    return (question, answer) if question and regex.search(r"\w", answer) else None


_BULLET = regex.compile(r"^\s*(?:[-*•]|\d{1,2}[.)])\s+")
_LABEL = regex.compile(r"^(?:question|answer|q|a)\s*:\s*", regex.IGNORECASE)
_BETWEEN = regex.compile(r"\s*\|\s*")


def list_items(reply: str | None) -> list[str]:
    """A reply's distinct lines, without bullets, numbers and headings."""
    lines = (_BULLET.sub("", line).strip() for line in (reply or "").splitlines())
    return [line for line in dict.fromkeys(lines) if line and not line.endswith(":")]


def questions_and_answers(reply: str | None) -> list[tuple[str, str]]:
    """The lines of a reply that have the form `question | answer`."""
    pairs = []
    for line in list_items(reply):
        parts = [_LABEL.sub("", part) for part in _BETWEEN.split(line.strip("| "))]
        if len(parts) == 2 and all(regex.search(r"\w", part) for part in parts):
            pairs.append((parts[0], parts[1].rstrip(".。")))
    return pairs
