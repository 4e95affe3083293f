"""The prompts and settings with which an exported model is measured as its run was."""

import shlex
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli_w

from unsay.core.files import write_text
from unsay.core.queries import BLANK, continues
from unsay.data.table import write_table
from unsay.engine.prompts import PromptEncoder
from unsay.shipping.server import PROGRAM, api_url, server_command
from unsay.store.run import Run

_INHERITED = {
    "seed", "known_threshold", "max_residual", "utility_floor", "scope", "samples",
    "max_new_tokens", "system_prompt", "precision",
}  # fmt: skip
_UNLIMITED_REQUESTS = 10**9
_CONTINUE_THE_CLOZE = "{{ messages[-1].content.split('" + BLANK + "')[0] | trim }}"
_USUAL_PORT, _USUAL_ALIAS = 8080, "export"


class Retest:
    """Laid out in a new folder under the run's `private/`, which `unsay purge` deletes.

    Args:
        run: A run that still has its prompts.
        exported: The file or folder to measure.
        max_queries: More forget prompts than this are sampled.
    """

    def __init__(self, run: Run, exported: Path, max_queries: int) -> None:
        self.run, self.exported = run, exported
        (run.private / "exports").mkdir(exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(prefix="", dir=run.private / "exports"))
        self.facts, self.out = run.private / "queries.jsonl", self.folder / "run"
        self.server_arguments = ["--model", str(exported)]
        self.settings: dict[str, Any] = run.settings.model_dump(
            include=_INHERITED, exclude_none=True
        )
        # The prompts already hold the run's routes.
        self.settings |= {"routes": 0, "max_queries": min(max_queries, run.settings.max_queries)}
        self.settings |= {"max_requests": _UNLIMITED_REQUESTS}
        if run.sources:
            self.settings["sources"] = ",".join(run.sources)

    def ask_as_base_model(self, encoder: PromptEncoder) -> None:
        """A server wraps questions in a chat template, in which a base model seems to know nothing.

        So each question becomes a cloze of the run's own prompt, which the server only continues.
        """
        queries = self.run.read_queries()
        prompts = encoder.prompts([query.question.replace(BLANK, "...") for query in queries])
        texts = encoder.tokenizer.batch_decode(
            list(map(list, prompts)), skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        self.facts, template = self.folder / "queries.jsonl", self.folder / "template.jinja"
        clozes = (
            query if continues(query.question) else replace(query, question=f"{text} {BLANK}")
            for query, text in zip(queries, texts, strict=True)
        )
        write_table(self.facts, clozes)
        write_text(template, _CONTINUE_THE_CLOZE)
        self.server_arguments += ["--chat-template-file", str(template)]

    def commands(self) -> list[str]:
        """For measuring a GGUF file by hand: one starts the server, and one asks it."""
        write_text(settings := self.folder / "settings.toml", tomli_w.dumps(self.settings))
        original = self.run.record.inputs["model"].name
        evaluate = [
            *("unsay", "evaluate", api_url(_USUAL_PORT), self.facts),
            *("--out", self.folder / "by-hand", "--served-model", _USUAL_ALIAS),
            *("--before", original, "--settings", settings),
        ]
        serve = server_command(PROGRAM, self.server_arguments, _USUAL_PORT, _USUAL_ALIAS)
        return [shlex.join(serve), shlex.join(map(str, evaluate))]
