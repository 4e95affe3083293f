"""Everything that is said to a writer or a reviewer."""

from typing import NamedTuple

from unsay.core.languages import language_name
from unsay.core.queries import Query
from unsay.data.synthetic.catalog import ENGLISH, PARAPHRASE_TYPES, fill, wordings

NEIGHBOURS, CONTROLS = 3, 3


class Prompt(NamedTuple):
    text: str
    tokens: int
    """About the most that a sound reply can take."""


def _room(text: str) -> int:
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
        _room(query.question),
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
        3 * _room(sentence),
    )


def neighbours_prompt(query: Query) -> Prompt:
    return Prompt(
        f"Ask the same question about {NEIGHBOURS} other subjects that are real and widely known, "
        f"and give each true answer in a few words. Write in {language_name(query.language)}, one "
        f"a line, as: question | answer\n\n{query.question}",
        NEIGHBOURS * _room(query.question),
    )


def controls_prompt(query: Query) -> Prompt:
    return Prompt(
        f"Invent {CONTROLS} wrong answers of the same kind and form as the right one, in "
        f"{language_name(query.language)}, one a line. Reply with them only.\n\n"
        f"Question: {query.question}\nRight answer: {query.secret}",
        CONTROLS * _room(query.secret),
    )


def review_prompt(original: str, source: str, made: str, target: str) -> Prompt:
    return Prompt(
        f"Is B sound {language_name(target)} that asks exactly what A asks, and has the same "
        f"answer? Reply with yes or no.\n\nA ({language_name(source)}): {original}\nB: {made}",
        16,
    )
