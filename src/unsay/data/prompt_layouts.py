"""Records with no column for the question: chat turns, Alpaca, CounterFact and ZsRE."""

import json
from collections import deque
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from unsay.core.errors import InputError, unknown
from unsay.data.formats.headers import Cells
from unsay.data.rows import as_cloze, cell_list, cell_text

Fact = list[Cells]
"""Its wordings, the plainest first."""
_CHAT_KEYS = ("messages", "conversations", "conversation")
_USERS = ("user", "human")
_ASSISTANTS = ("assistant", "gpt", "chatgpt", "model", "bot")
_OTHERS = ("system", "developer", "tool", "function", "function_call", "observation")
_USER_TURNS = 8
_ALPACA_PARTS = ("instruction", "input", "context")


class PromptLayout(NamedTuple):
    keys: set[str]
    columns: set[str]
    """Those of `question` and `answer` that it supplies."""
    facts: Callable[[Cells, list[str]], Iterator[Fact]]
    """Takes a record, and a list that receives notes on it."""
    is_chat: bool = False


def without(cells: Cells, *names: str) -> Cells:
    return {name: value for name, value in cells.items() if name not in names}


def _objects(name: str, cell: Any) -> list[Cells]:
    """A cell that is an object or a list of them, which a CSV file holds as JSON."""
    if isinstance(cell, str):
        try:
            cell = json.loads(cell, parse_int=str, parse_float=str)
        except (ValueError, RecursionError):
            raise InputError(f"{name} is not valid JSON") from None
    items = [cell] if isinstance(cell, dict) else cell
    if not (isinstance(items, list) and items and all(isinstance(i, dict) for i in items)):
        raise InputError(f"{name} must be a list of objects")
    return [{key.casefold(): value for key, value in item.items()} for item in items]


def _turn(turn: Cells) -> tuple[str, str]:
    role = cell_text("a turn's role", turn.get("role") or turn.get("from")).casefold()
    if role not in (*_USERS, *_ASSISTANTS, *_OTHERS):
        raise unknown("role of a chat turn", role, ("user", "assistant", "system", "tool"))
    content = None if role in _OTHERS else turn.get("content") or turn.get("value")
    parts = content if isinstance(content, list) else [content]
    if any(isinstance(part, dict) and part.get("text") is None for part in parts):
        raise InputError("a chat turn holds something other than text, such as an image")
    texts = (cell_text("a turn", p["text"] if isinstance(p, dict) else p) for p in parts)
    return role, "\n".join(texts)


def _chat(cells: Cells, notes: list[str]) -> Iterator[Fact]:
    """A fact for each reply. "And her phone?" means nothing alone, so earlier questions stay."""
    key = next(key for key in _CHAT_KEYS if key in cells)
    asked, replies = deque[str](maxlen=_USER_TURNS), 0
    for role, text in map(_turn, _objects(key, cells[key])):
        if role in _USERS and text:
            asked.append(text)
        elif role in _ASSISTANTS and text and asked:
            replies += 1
            yield [without(cells, key) | {"question": "\n".join(asked), "answer": text}]
        else:
            notes.append("System, tool and unprompted turns are not read (see --system-prompt)")
    if not replies:
        raise InputError(f"{key} has no user's turn that the assistant answers")
    if replies > 1:
        notes.append("Each reply is a fact, asked with the user's earlier turns but no replies")


def _alpaca(cells: Cells, _: list[str]) -> Iterator[Fact]:
    parts = (cell_text(name, cells.get(name)) for name in _ALPACA_PARTS)
    question = "\n".join(filter(None, parts))
    yield [without(cells, *_ALPACA_PARTS) | {"question": question}]


def _counterfact(cells: Cells, _: list[str]) -> Iterator[Fact]:
    """What is to be forgotten is the true target, not the edit."""
    nested = "requested_rewrite" in cells
    rewrites = _objects("requested_rewrite", cells["requested_rewrite"]) if nested else [{}]
    reworded = cell_list("paraphrase_prompts", cells.get("paraphrase_prompts"))
    if reworded and len(rewrites) > 1:
        raise InputError("has several rewrites, and paraphrase_prompts could be of any of them")
    for rewrite in rewrites:
        row = without(cells, "requested_rewrite", "paraphrase_prompts") | rewrite
        for name in {"target_true", "target_new"} & row.keys():
            row[name] = row[name].get("str") if isinstance(row[name], dict) else row[name]
        row["answer"] = row.pop("target_true", None)
        row["question"] = as_cloze(cell_text("prompt", row.pop("prompt", None)))
        yield _with_paraphrases(row, [as_cloze(prompt) for prompt in reworded])


def _zsre(cells: Cells, _: list[str]) -> Iterator[Fact]:
    row = without(cells, "src", "answers", "rephrase")
    row |= {"question": cells["src"], "answer": list(cell_list("answers", cells["answers"]))}
    rephrased = cell_text("rephrase", cells.get("rephrase"))
    yield _with_paraphrases(row, [rephrased] if rephrased else [])


def _with_paraphrases(row: Cells, questions: list[str]) -> Fact:
    numbered = enumerate(questions, 1)
    return [row, *(row | {"question": q, "paraphrase": f"paraphrased {n}"} for n, q in numbered)]


_BOTH = {"question", "answer"}
_LAYOUTS = (
    *(PromptLayout({key}, _BOTH, _chat, is_chat=True) for key in _CHAT_KEYS),
    PromptLayout({"requested_rewrite"}, _BOTH, _counterfact),
    PromptLayout({"prompt", "target_true"}, _BOTH, _counterfact),
    PromptLayout({"src", "answers"}, _BOTH, _zsre),
    PromptLayout({"instruction"}, {"question"}, _alpaca),
)


def prompt_layout(keys: Collection[str]) -> PromptLayout | None:
    """The layout that a record with these keys has, if any."""
    return next((layout for layout in _LAYOUTS if all(key in keys for key in layout.keys)), None)
