"""What the verbs take and return."""

from pathlib import Path
from typing import Any

StrPath = str | Path
Result = dict[str, Any]
