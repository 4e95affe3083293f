"""Which column is which: their other names, and one set of them per language."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from unsay.core.errors import InputError
from unsay.data.choices import option_columns
from unsay.data.formats.headers import HeaderSpec, column_name
from unsay.data.languages import name_words, named_language
from unsay.data.prompt_layouts import PromptLayout, prompt_layout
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
    "correctanswer correctoption answerkey goldanswer groundtruth antwort réponse respuesta "
    "resposta risposta antwoord odpowiedź ответ 答案 回答 답변",
    "id": "factid questionid qid",
    "language": "lang locale languagecode langcode sprache langue idioma lingua",
    "answer_language": "answerlang",
    "paraphrase": "paraphrasetype",
    "subject": "entity person datasubject",
    "relation": "relationtype relationid predicate",
    "aliases": "alias answeraliases alternativeanswers",
    "options": "choices distractors wronganswers candidates",
}
_CANONICAL = {column.replace("_", ""): column for column in COLUMNS}
_MEANING = _CANONICAL | {
    word: column for column, words in _SYNONYMS.items() for word in words.split()
}
# Indonesian and Norwegian, unless `question_id` and `question_no` number the questions.
_NUMBERING = ("id", "no")
_RECORDS_ADVICE = (
    "For a table with a row per person and a column per detail, use "
    "`unsay erase MODEL --person NAME --records FILE`"
)


class ColumnMap(NamedTuple):
    by_language: dict[str, dict[str, str]]
    """Per language, the header of each column. The language is empty where headers name none."""
    unread: list[str]
    options: dict[str, str]
    """By label, the headers of options that have a column each."""


def _meaning(name: str) -> str | None:
    # A number after # marks a header that stands twice, or none.
    return None if re.search(r"#\d+$", name) else _MEANING.get("".join(name_words(name)))


def _with_language(name: str) -> tuple[str, str] | None:
    """The column and language of `question_de`, `de_answer` or `Answer (German)`."""
    words = name_words(name)
    for cut in range(1, len(words) if len(words) < 6 else 0):
        for column, tag in ((words[:cut], words[cut:]), (words[cut:], words[:cut])):
            meant = _MEANING.get("".join(column), "")
            if meant in _PER_LANGUAGE and (code := named_language(tag)):
                return meant, code
    return None


def _priority(name: str, column: str) -> int:
    return 2 if name == column else "".join(name_words(name)) in _CANONICAL


class ColumnMapper:
    def __init__(self, given: str | None) -> None:
        """`given` is the setting, such as `question=Ask,answer_de=Antwort,ignore=Notes`."""
        self._given: dict[str, tuple[str, str]] = {}
        self._maps: dict[tuple[str, ...], ColumnMap] = {}
        self._layouts: dict[tuple[str, ...], PromptLayout | None] = {}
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
            f"or by number where there is no header. {_RECORDS_ADVICE}"
        )
        self.header_spec = HeaderSpec(REQUIRED, self._meanings, numbered, advice)

    def _candidates(self, names: Sequence[str]) -> dict[tuple[str, str], list[str]]:
        """Per column and language, the headers that could be it."""
        candidates = defaultdict(list)
        taken = {*self._given, *self._option_columns(names).values()}
        free = [name for name in dict.fromkeys(names) if name not in taken]
        tagged = {name: tag for name in free if (tag := _with_language(name))}
        numbering = {name for name in tagged if {*name_words(name)} & {*_NUMBERING}}
        several = any(tagged[name][0] == "question" for name in tagged.keys() - numbering)
        for name in free:
            tag = tagged.get(name)
            if tag and (
                name not in numbering or (several and ("answer", tag[1]) in tagged.values())
            ):
                candidates[tag].append(name)
            elif column := _meaning(name):
                candidates[column, ""].append(name)
        candidates.update({tag: [name] for name, tag in self._given.items() if name in names})
        columns = {column for column, _ in candidates}
        if "answer" in columns and "question" not in columns:
            bare = {n: named_language(name_words(n)) for n in free if n not in _NUMBERING}
            for name, code in bare.items():
                if code and name not in tagged:
                    candidates["question", code].append(name)
        return candidates

    def _option_columns(self, names: Sequence[str]) -> dict[str, str]:
        return option_columns([name for name in names if name not in self._given])

    def _meanings(self, names: list[str]) -> set[str]:
        layout = self._layout(names)
        return {column for column, _ in self._candidates(names)} | (
            layout.columns if layout else set()
        )

    def layout(self, names: tuple[str, ...]) -> PromptLayout | None:
        """How to make a question of a record with these headers, if no column holds one."""
        if names not in self._layouts:
            self._layouts[names] = self._layout(names)
        return self._layouts[names]

    def _layout(self, names: Sequence[str]) -> PromptLayout | None:
        layout = prompt_layout({*names} - self._given.keys())
        if layout is None or any(column == "question" for column, _ in self._given.values()):
            return None
        # Beside an instruction, `input` is only half of the question.
        columns = {column for column, _ in self._candidates([n for n in names if n != "input"])}
        return None if layout.columns <= columns else layout

    def map_columns(self, names: tuple[str, ...]) -> ColumnMap:
        """Which of a row's headers holds which column. Raises where that is ambiguous."""
        if names not in self._maps:
            self._maps[names] = self._map(names)
        return self._maps[names]

    def _map(self, names: tuple[str, ...]) -> ColumnMap:
        chosen: dict[str, dict[str, str]] = defaultdict(dict)
        for (column, code), competing in self._candidates(names).items():
            best = max(_priority(name, column) for name in competing)
            first, *others = (name for name in competing if _priority(name, column) == best)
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
        by_language = {
            code: {k: v for k, v in shared.items() if k not in ("question", "language")} | headers
            for code, headers in chosen.items()
            if "question" in headers
        }
        for code, headers in by_language.items():
            # A secret in one language is no part of the answer in another.
            for column in ("secret", "options"):
                if code and "answer" in chosen[code] and column not in chosen[code]:
                    headers.pop(column, None)
            if "answer" not in headers:
                raise InputError(f"has no 'answer'{code and ' in '}{code} (see --columns)")
        if not by_language:
            raise InputError(f"has no 'question' (see --columns). {_RECORDS_ADVICE}")
        read = {name for headers in by_language.values() for name in headers.values()}
        ignored = {name for name, (column, _) in self._given.items() if column == IGNORE}
        options = {} if "options" in shared else self._option_columns(names)
        known = {*read, *ignored, *options.values(), "row", "weight"}
        return ColumnMap(by_language, [name for name in names if name not in known], options)

    def check(self, where: object, unread: Iterable[str]) -> None:
        """Refuse an unread header that looks misspelt, and a `--columns` header that no row had.

        With `role` misspelt, every retain row would be unlearned. `where` names the input.
        """
        maps = [headers for m in self._maps.values() for headers in m.by_language.values()]
        read = {column for headers in maps for column in headers}
        for name in unread:
            meant = difflib.get_close_matches(name, sorted({*COLUMNS} - read), n=1, cutoff=0.8)
            if meant and name not in COLUMNS:
                raise InputError(
                    f"{where}: unknown column {name!r}; did you mean {meant[0]!r}? "
                    f"Say so with --columns {meant[0]}={name}, or else {IGNORE}={name}"
                )
        present = {name for names in self._maps for name in names}
        if absent := sorted(self._given.keys() - present):
            raise InputError(f"{where} has no column {absent[0]!r}, which --columns names")
