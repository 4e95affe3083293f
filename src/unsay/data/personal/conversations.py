"""A training record as turns, whatever its layout."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from unsay.core.queries import conversation
from unsay.data.columns import ColumnMapper
from unsay.data.formats.headers import column_name
from unsay.data.formats.values import plain
from unsay.data.personal.headers import name_part

Speaker = Literal["system", "user", "assistant", "text", "unspoken"]
_CHATS = ("messages", "conversations", "conversation", "chat", "dialog", "dialogue", "turns")
_SPEAKERS: dict[str, Speaker] = {
    "system": "system", "developer": "system",
    **dict.fromkeys(("user", "human", "customer", "client", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "agent", "ai"), "assistant"),
}  # fmt: skip
_TEXTS = ("text", "content", "document", "body")
_UNWRITABLE = re.compile("[\0\ud800-\udfff]")


class Turn(NamedTuple):
    speaker: Speaker
    """Tools and the record's other cells are unspoken: searched, but never part of a prompt."""
    text: str


class Conversation(NamedTuple):
    turns: tuple[Turn, ...]
    language: str = ""
    """As the record gives it."""

    @property
    def text(self) -> str:
        return "\n".join(turn.text for turn in self.turns)

    def prompt_turns(self, reply: int) -> list[int]:
        """The turns that a reply follows, up to the user's last. None if it is unprompted."""
        users = [at for at in range(reply) if self.turns[at].speaker == "user"]
        if not users or self.turns[reply].speaker != "assistant":
            return []
        return [at for at in range(users[-1] + 1) if self.turns[at].speaker != "unspoken"]

    def prompt(self, reply: int) -> str:
        """With neighbouring turns of one speaker joined, since chat templates refuse them."""
        joined: list[tuple[str, str]] = []
        for speaker, text in (self.turns[at] for at in self.prompt_turns(reply)):
            if joined and joined[-1][0] == speaker:
                text = f"{joined.pop()[1]}\n{text}"
            joined.append((speaker, text))
        return conversation(joined)


class _Layout(NamedTuple):
    system: list[str]
    chats: list[str]
    questions: list[str]
    answers: list[str]
    texts: list[str]


@lru_cache(maxsize=2**10)
def _layout(keys: tuple[str, ...]) -> _Layout:
    def among(*names: str) -> list[str]:
        return [key for name in names for key in keys if column_name(key) == name]

    meanings = ColumnMapper(None).header_spec.meanings
    means = {key: meanings([column_name(key)]) for key in keys}
    questions = among("instruction", "input", "context") if among("instruction") else []
    questions = questions or [key for key in keys if means[key] == {"question"}][:1]
    questions = questions or among("user", "human", "request")[:1]
    answers = [key for key in keys if means[key] == {"answer"}] + among(
        "assistant", "bot", "chosen"
    )
    paired = bool(questions and answers)
    chats = among(*_CHATS)[:1]
    # Beside a column of names, a text is a note in a customer table.
    is_text = not (paired or chats or any(map(name_part, keys)))
    return _Layout(
        among("system", "system_prompt"),
        chats or (among("history") if paired else []),
        questions if paired else [],
        answers[:1] if paired else [],
        among(*_TEXTS)[:1] if is_text else [],
    )


def is_training_layout(keys: Iterable[str]) -> bool:
    return any(_layout(tuple(keys))[1:])


def _parsed(cell: Any) -> Any:
    """A CSV file holds a chat as JSON, and so does a tool call its arguments."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        try:
            return json.loads(cell)
        except (ValueError, RecursionError):
            pass
    return cell


def clean(text: str) -> str:
    return unicodedata.normalize("NFC", _UNWRITABLE.sub("", text)).replace("\r\n", "\n").strip()


def strings_in(cell: Any) -> Iterator[str]:
    waiting = [cell]
    while waiting:
        cell = _parsed(waiting.pop())
        if isinstance(cell, dict | list):
            waiting += reversed(cell.values() if isinstance(cell, dict) else cell)
        elif isinstance(text := plain(cell), str):
            yield text


def _spoken(speaker: Speaker, content: Any) -> Iterator[Turn]:
    """Text, or a list of parts of which only some are text."""
    if not isinstance(content, list):
        content = [content]
    texts = [part.get("text") if isinstance(part, dict) else plain(part) for part in content]
    yield Turn(speaker, "\n".join(text for text in texts if isinstance(text, str)))
    others = [part for part, text in zip(content, texts, strict=True) if not isinstance(text, str)]
    yield Turn("unspoken", "\n".join(strings_in(others)))


def _chat(cell: Any) -> Iterator[Turn]:
    items = _parsed(cell)
    for position, item in enumerate(items if isinstance(items, list) else [items]):
        if isinstance(item, list):  # Alpaca's history: pairs of a question and its reply.
            yield from _chat(item)
        elif not isinstance(item, dict):
            yield from _spoken("assistant" if position % 2 else "user", item)
        else:
            yield from _message({column_name(key): value for key, value in item.items()})


def _message(message: dict[str, Any]) -> Iterator[Turn]:
    roles = [message.pop(key, None) for key in ("role", "from", "speaker", "author", "sender")]
    role = str(next(filter(None, roles), "")).casefold()
    for key in ("content", "value", "text", "parts", "message"):
        yield from _spoken(_SPEAKERS.get(role, "unspoken"), message.pop(key, None))
    for key in [key for key in message if key in _SPEAKERS]:  # As in {"human": …, "assistant": …}
        yield from _spoken(_SPEAKERS[key], message.pop(key))
    yield Turn("unspoken", "\n".join(strings_in(message)))


def _is_chat(cell: Any) -> bool:
    return isinstance(cell, list) and bool(cell) and isinstance(cell[0], dict) and "role" in cell[0]


def _turns(record: dict[str, Any]) -> Iterator[Turn]:
    layout = _layout(tuple(record))
    for key in layout.system:
        yield from _spoken("system", record[key])
    for key in layout.chats:
        if isinstance(cell := record[key], str) and not isinstance(_parsed(cell), list):
            yield Turn("text" if "\n" in cell else "unspoken", cell)
        else:
            yield from _chat(cell)
    sides: tuple[tuple[Speaker, list[str]], ...] = (
        ("user", layout.questions), ("assistant", layout.answers), ("text", layout.texts),
    )  # fmt: skip
    for speaker, keys in sides:
        cells = [record[key] for key in keys]
        if cells and _is_chat(_parsed(cells[0])):
            yield from _chat(cells[0])
        else:
            yield from _spoken(speaker, [cell for cell in cells if cell])
    read = {key for keys in layout for key in keys}
    yield Turn("unspoken", "\n".join(strings_in([v for k, v in record.items() if k not in read])))


def read_conversation(record: Any) -> Conversation:
    """What fits no layout is kept as unspoken text, so that the person is still found in it."""
    if isinstance(record, dict):
        turns, language = list(_turns(record)), record.get("language") or record.get("lang")
    else:
        turns = list(_chat(record) if isinstance(record, list) else _spoken("text", record))
        language = None
    cleaned = (Turn(speaker, clean(text)) for speaker, text in turns if text)
    filled = tuple(turn for turn in cleaned if turn.text)
    return Conversation(filled, language if isinstance(language, str) else "")
