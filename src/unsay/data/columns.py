"""Which column is which: their other names, and one set of them per language."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from unsay.core.errors import InputError
from unsay.core.languages import mentioned_language
from unsay.data.formats.grids import HeaderSpec, column_name
from unsay.data.records import REQUIRED
from unsay.settings import unknown

COLUMNS = (
    "id", "role", "split", "language", "answer_language", "mixed_with", "paraphrase", "question",
    "answer", "secret", "subject", "relation", "aliases", "options", "origin",
)  # fmt: skip
IGNORE = "ignore"
_PER_LANGUAGE = ("question", "answer", "secret", "subject", "aliases", "options")
_SYNONYMS = {
    "question": "q questions questiontext prompt query input cloze frage pregunta pergunta domanda "
    "vraag pytanie вопрос 问题 問題 質問 질문",
    "answer": "a ans answers answertext response reply output completion target expectedanswer "
    "correctanswer goldanswer groundtruth antwort réponse respuesta resposta risposta antwoord "
    "odpowiedź ответ 答案 回答 답변",
    "id": "factid questionid qid",
    "language": "lang locale languagecode langcode sprache langue idioma lingua",
    "answer_language": "answerlang",
    "paraphrase": "paraphrasetype",
    "subject": "entity person datasubject",
    "relation": "relationtype predicate",
    "aliases": "alias answeraliases alternativeanswers",
    "options": "choices distractors wronganswers candidates",
}
_OWN = {column.replace("_", ""): column for column in COLUMNS}
_MEANING = _OWN | {word: column for column, words in _SYNONYMS.items() for word in words.split()}
# Indonesian and Norwegian, unless `question_id` and `question_no` number the questions.
_NUMBERING = ("id", "no")


class Plan(NamedTuple):
    wordings: dict[str, dict[str, str]]
    """Per language, the header of each column. The language is empty where headers name none."""
    unread: list[str]


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name)


def _meaning(name: str) -> str | None:
    # A number after # marks a header that stands twice, or none.
    return None if re.search(r"#\d+$", name) else _MEANING.get("".join(_words(name)))


def _with_language(name: str) -> tuple[str, str] | None:
    """The column and language of `question_de`, `de_answer` or `Answer (German)`."""
    words = _words(name)
    for cut in range(1, len(words) if len(words) < 6 else 0):
        for column, tag in ((words[:cut], words[cut:]), (words[cut:], words[:cut])):
            meant = _MEANING.get("".join(column), "")
            if meant in _PER_LANGUAGE and (code := mentioned_language(tag)):
                return meant, code
    return None


def _likeness(name: str, column: str) -> int:
    return 2 if name == column else "".join(_words(name)) in _OWN


class Columns:
    def __init__(self, given: str | None) -> None:
        """`given` is the setting, such as `question=Ask,answer_de=Antwort,ignore=Notes`."""
        self._given: dict[str, tuple[str, str]] = {}
        self._plans: dict[tuple[str, ...], Plan] = {}
        for pair in re.split(r",(?=[^,]*=)", given) if given else ():
            column, _, header = map(column_name, pair.partition("="))
            meant = (column, "") if column in (*COLUMNS, IGNORE) else _with_language(column)
            if meant is None:
                raise unknown("column in --columns", column, (*COLUMNS, IGNORE))
            if header in self._given:
                raise InputError(f"--columns names {header!r} twice")
            self._given[header] = meant
        numbered = bool(self._given) and all(n.isdigit() and len(n) < 4 for n in self._given)
        advice = (
            ". Name the columns with --columns question=NAME,answer=NAME, "
            "or by number where there is no header"
        )
        self.wanted = HeaderSpec(REQUIRED, self._meanings, numbered, advice)

    def _claims(self, names: Sequence[str]) -> dict[tuple[str, str], list[str]]:
        """Per column and language, the headers that could be it."""
        claims = defaultdict(list)
        free = [name for name in dict.fromkeys(names) if name not in self._given]
        tagged = {name: own for name in free if (own := _with_language(name))}
        numbering = {name for name in tagged if {*_words(name)} & {*_NUMBERING}}
        several = any(tagged[name][0] == "question" for name in tagged.keys() - numbering)
        for name in free:
            own = tagged.get(name)
            if (
                own
                and name in numbering
                and not (several and ("answer", own[1]) in tagged.values())
            ):
                own = None
            if own:
                claims[own].append(name)
            elif column := _meaning(name):
                claims[column, ""].append(name)
        claims.update({own: [name] for name, own in self._given.items() if name in names})
        columns = {column for column, _ in claims}
        if "answer" in columns and "question" not in columns:
            bare = {n: mentioned_language(_words(n)) for n in free if n not in _NUMBERING}
            for name, code in bare.items():
                if code and name not in tagged:
                    claims["question", code].append(name)
        return claims

    def _meanings(self, names: list[str]) -> set[str]:
        return {column for column, _ in self._claims(names)}

    def plan(self, names: tuple[str, ...]) -> Plan:
        if names not in self._plans:
            self._plans[names] = self._plan(names)
        return self._plans[names]

    def _plan(self, names: tuple[str, ...]) -> Plan:
        chosen: dict[str, dict[str, str]] = defaultdict(dict)
        for (column, code), rivals in self._claims(names).items():
            best = max(_likeness(name, column) for name in rivals)
            first, *others = (name for name in rivals if _likeness(name, column) == best)
            if others:
                raise InputError(
                    f"the {column} could be {first!r} or {others[0]!r}, "
                    f"so say which with --columns {column}{code and '_'}{code}=NAME"
                )
            chosen[code][column] = first
        shared = chosen[""]
        shared.pop(IGNORE, None)
        if {"question", "language"} <= shared.keys():
            # Where each row names its language, `question_en` is only a gloss.
            chosen = {"": shared}
        wordings = {
            code: {k: v for k, v in shared.items() if k not in ("question", "language")} | own
            for code, own in chosen.items()
            if "question" in own
        }
        for code, own in wordings.items():
            # A secret in one language is no part of the answer in another.
            for column in ("secret", "options"):
                if code and "answer" in chosen[code] and column not in chosen[code]:
                    own.pop(column, None)
            if "answer" not in own:
                raise InputError(f"has no 'answer'{code and ' in '}{code} (see --columns)")
        if not wordings:
            raise InputError("has no 'question' (see --columns)")
        read = {name for own in wordings.values() for name in own.values()}
        ignored = {name for name, (column, _) in self._given.items() if column == IGNORE}
        return Plan(wordings, [n for n in names if n not in {*read, *ignored, "row", "weight"}])

    def check(self, where: object, unread: Iterable[str]) -> None:
        """Once all is read: with `role` misspelt, every retain row would be unlearned."""
        plans = self._plans.values()
        read = {column for plan in plans for own in plan.wordings.values() for column in own}
        for name in unread:
            meant = difflib.get_close_matches(name, sorted({*COLUMNS} - read), n=1, cutoff=0.8)
            if meant and name not in COLUMNS:
                raise InputError(
                    f"{where}: unknown column {name!r}; did you mean {meant[0]!r}? "
                    f"Say so with --columns {meant[0]}={name}, or else {IGNORE}={name}"
                )
        present = {name for names in self._plans for name in names}
        if absent := sorted(self._given.keys() - present):
            raise InputError(f"{where} has no column {absent[0]!r}, which --columns names")
