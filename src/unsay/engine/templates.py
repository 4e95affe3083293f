"""A model's chat template, cut into its own text and the slots for each turn's text."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any

from unsay.core.errors import InputError, first_line

# Some templates print today's date, which would change every score overnight.
_FROZEN_DATE = datetime(2025, 1, 1)
_CLOCK = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_SLOT = re.compile("\ue000(\\d+)\ue000")
_REASONING_START, _REASONING_END = "<think>", "\n</think>\n\n"
_REPLY = "\ue000reply\ue000"


class ChatTemplate:
    """The template only ever sees placeholders, so no text of a turn can act as part of it.

    Args:
        tokenizer: The model's.
        system_prompt: For conversations without a system turn. It replaces the template's own.

    Attributes:
        gap: The space that the template puts before a reply, as a part of its first token.
    """

    def __init__(self, tokenizer: Any, system_prompt: str | None) -> None:
        self._tokenizer, self._system_prompt = tokenizer, system_prompt
        self._layout = cache(self._find_layout)
        self._header, self.gap = self._reply_opening()

    def parts(self, turns: Sequence[tuple[str, str]]) -> list[str]:
        """The prompt for (role, text) turns: template, text, template and so on, to a template."""
        layout = self._layout(tuple(role for role, _ in turns))
        parts = [turns[int(part)][1] if index % 2 else part for index, part in enumerate(layout)]
        return [*parts[:-1], parts[-1] + self._header]

    def _reply_opening(self) -> tuple[str, str]:
        """What stands between the template's generation prompt and the answer.

        That prompt may stop before the header of the final channel, or inside a reasoning block.
        """
        prompt, opening = self._layout(("user",))[-1], ""
        with suppress(InputError):
            answered = [("user", "\ue0000\ue000"), ("assistant", _REPLY)]
            before, reply, _ = self._render(answered, 1, prompting=False)[-1].partition(_REPLY)
            if reply and before.startswith(prompt):
                opening = before.removeprefix(prompt)
        if (prompt + opening).rstrip().endswith(_REASONING_START):
            opening += _REASONING_END
        header = opening.rstrip(" ")
        return header, opening[len(header) :]

    def _find_layout(self, roles: tuple[str, ...]) -> list[str]:
        """As `parts`, with each turn's number in place of its text."""
        turns = [(role, f"\ue000{number}\ue000") for number, role in enumerate(roles)]
        if self._system_prompt is not None and "system" not in roles:
            turns.insert(0, ("system", self._system_prompt))
        try:
            return self._render(turns, len(roles))
        except InputError:
            if roles[:2] != ("system", "user"):
                raise
        # A model without a system role takes its instructions at the head of the first turn.
        return self._render([("user", f"{turns[0][1]}\n\n{turns[1][1]}"), *turns[2:]], len(roles))

    def _render(
        self, turns: Sequence[tuple[str, str]], slots: int, *, prompting: bool = True
    ) -> list[str]:
        fault = f"the model's chat template failed on the turns {', '.join(r for r, _ in turns)}"
        try:
            template = self._tokenizer.get_chat_template()
            rendered = self._tokenizer.apply_chat_template(
                [{"role": role, "content": text} for role, text in turns],
                chat_template=_CLOCK.sub(lambda at: repr(_FROZEN_DATE.strftime(at[2])), template),
                tokenize=False,
                add_generation_prompt=prompting,
                enable_thinking=False,
            )
        except Exception as error:
            raise InputError(f"{fault}: {first_line(error)}") from error
        layout = _SLOT.split(rendered)
        if len(set(layout[1::2])) < slots:
            raise InputError(f"{fault}: it leaves out a turn's text")
        return layout
