"""Saving a model as a plain Hugging Face folder."""

from pathlib import Path

from unsay.engine.model import Engine
from unsay.files import replacing


def export(engine: Engine, folder: Path, card: str) -> None:
    """In fp32: rounding to a 16-bit type can undo a small update."""
    with replacing(folder) as aside:
        engine.model.save_pretrained(aside)
        engine.tokenizer.save_pretrained(aside)
        (aside / "README.md").write_text(card, encoding="utf-8")
