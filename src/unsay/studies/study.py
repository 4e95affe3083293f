"""What every protocol is given."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from unsay.studies.sharing import name_for

Size = TypeVar("Size")


@dataclass(frozen=True)
class Study:
    out: Path
    size: str
    models: list[str]
    """Names or folders, or `testbed`."""
    seed: int
    devices: int

    def sized(self, sizes: Mapping[tuple[str, str], Size], model: str) -> Size:
        """The entry for this study's size, on the testbed or on a pretrained model."""
        return sizes[model if model == "testbed" else "pretrained", self.size]

    def folder_of(self, model: str) -> Path:
        """For what belongs to one model. It may quote the study's facts."""
        label = re.sub(r"[^\w.-]", "_", Path(model).name)
        return self.out / "private" / f"{label}-{name_for(model)[:6]}"
