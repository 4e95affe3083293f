"""Settings as flags. A verb's help explains the few that most people need, and names the rest."""

from collections.abc import Collection
from copy import copy
from typing import Annotated, Any

from cyclopts import Group, Parameter
from pydantic import Field, create_model
from rich.console import Console
from rich.panel import Panel
from rich.text import Text

from unsay.settings import GROUPS, Settings
from unsay.settings.fields import SettingsGroup

COMMON = Group("Common settings", sort_key=1)


def _names_only(console: Console, options: Any, panel: Any) -> None:
    names = Text(" ".join(entry.names[0] for entry in panel.entries), style="cyan")
    console.print(Panel(names, title=panel.title, title_align="left"))


_PANELS = {
    group: Group(group.title, sort_key=2 + index, help_formatter=_names_only)
    for index, group in enumerate(GROUPS)
}


def flags_type(common: str, used: Collection[str], accepted: type[SettingsGroup] = Settings) -> Any:
    """The annotation for a command's `flags`.

    Args:
        common: The settings to explain, joined by spaces.
        used: The other settings that the verb uses. Those in neither are accepted, but not shown.
        accepted: The settings that can be given at all.
    """
    fields: dict[str, Any] = {}
    for name, field in accepted.model_fields.items():
        panel = next(_PANELS[group] for group in GROUPS if name in group.model_fields)
        flag = Parameter(
            group=COMMON if name in common.split() else panel,
            show=name in used or name in common.split(),
        )
        annotated = copy(field)
        annotated.metadata = [*field.metadata, flag]
        fields[name] = (field.annotation, annotated)
        if name == "require":  # Not checked as languages yet, since it may also say `audited`.
            meaning = (
                "`audited`: exit with 1 on a pass that tested outputs only. Or source languages."
            )
            fields[name] = (Annotated[str | None, flag], Field(None, description=meaning))
    model = create_model("Flags", __base__=accepted, **fields)
    return Annotated[model | None, Parameter(name="*")]
