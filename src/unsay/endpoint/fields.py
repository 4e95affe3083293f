"""Request fields that some servers refuse, and that a request can do without."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from unsay.endpoint.responses import RequestError

_ESSENTIAL = {"model", "messages", "max_tokens", "max_completion_tokens"}
# Of a request for scores, nothing else can be left out.
_TEMPLATE_FIELDS = {"chat_template_kwargs"}
_RENAME = "Use 'max_completion_tokens'"
_FEWEST_COMPLETION_TOKENS = 16
_EFFECTS = {
    "temperature": "its replies are sampled, where they would have been greedy",
    "seed": "its sampled replies cannot be repeated",
    "chat_template_kwargs": "its reasoning is not switched off",
}


class RefusedFields:
    """Learns what one server refuses, and tells `note` of each field that is left out."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self._note, self._refused = note, set[str]()

    def send(
        self, request: Callable[[dict[str, Any]], Any], body: Mapping[str, Any], *, chat: bool
    ) -> Any:
        """The response to `body`, less the fields that the server names when it refuses it.

        An error may quote the whole request, so a field counts as refused only once the request
        has gone through without it.
        """
        refused = self._refused & set(body if chat else _TEMPLATE_FIELDS)
        while True:
            sent = _without(body, refused)
            try:
                response = request(sent)
                break
            except RequestError as fault:
                if not (field := _named_field(fault, sent, chat=chat)):
                    raise
                refused.add(field)
        learned = refused - self._refused
        self._refused |= learned
        for field in sorted(learned - {"max_tokens"}):
            effect = _EFFECTS.get(field, "its default applies")
            self._note(f"An endpoint refused the field {field}, so {effect}.")
        return response


def _without(body: Mapping[str, Any], refused: set[str]) -> dict[str, Any]:
    kept = {name: value for name, value in body.items() if name not in refused}
    if "max_tokens" in refused:
        # OpenAI's newer models know the limit by another name, and have a least value for it.
        kept["max_completion_tokens"] = max(body["max_tokens"], _FEWEST_COMPLETION_TOKENS)
    return kept


def _named_field(fault: RequestError, body: Mapping[str, Any], *, chat: bool) -> str | None:
    if fault.status not in (400, 422) or fault.failure != "error":
        return None
    if chat and "max_tokens" in body and _RENAME in fault.detail:
        return "max_tokens"
    optional = body.keys() - _ESSENTIAL if chat else body.keys() & _TEMPLATE_FIELDS
    # Of several that are named, the one that matters most goes last.
    for name in sorted(optional, key=lambda name: (name == "temperature", name)):
        # vLLM refuses chat_template_kwargs for Mistral's tokenizers under the name chat_template.
        if re.search(rf"\b{re.escape(name.removesuffix('_kwargs'))}(_kwargs)?\b", fault.detail):
            return name
    return None
