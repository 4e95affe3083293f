"""What the records hold about one person, and about the people whose data must stay."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from unsay.data.errors import rows_text
from unsay.data.personal.fields import TITLES
from unsay.data.personal.files import Position, RecordFile
from unsay.data.personal.people import Detail, Exchange, Person
from unsay.data.personal.values import masked

_ROWS_SHOWN = 100


@dataclass
class Findings:
    """Of one file."""

    file: RecordFile
    about: set[Position] = field(default_factory=set)
    mentioning: set[Position] = field(default_factory=set)
    """Mainly about someone else, but with the person's name or one of their identifiers."""
    unassigned: set[Position] = field(default_factory=set)
    """With a name that may be the person's or a namesake's, and nothing that decides."""
    holding: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By a detail's label and key, how many of the person's records have it."""

    def count(self, details: Iterable[Detail]) -> None:
        self.holding.update({(detail.label, detail.key) for detail in details})

    def describe(self, positions: Iterable[Position]) -> str:
        sheets: dict[str, list[int]] = defaultdict(list)
        for sheet, number in sorted(positions):
            sheets[f"{self.file.path.name} {sheet!r}" if sheet else self.file.path.name] += [number]
        return ", ".join(f"{name} {rows_text(numbers)}" for name, numbers in sheets.items())


@dataclass
class Dossier:
    person: Person
    files: list[Findings]
    others: list[Person]
    """Those to retain: namesakes, then people who share a value, then a sample."""
    namesakes: list[Person]
    small_talk: list[Exchange]
    """From records that are about nobody."""
    left_out: dict[str, str]
    """The columns that are no facts about the person, each with the reason."""
    notes: list[str]
    show_secrets: bool = False

    def summary(self) -> dict[str, Any]:
        """As JSON. Values and other people's names are masked, unless secrets are to be shown."""
        return {
            "person": self.person.name.text,
            "fields": [self._field(detail) for detail in self.person.details],
            "files": [
                {
                    "file": str(findings.file.path),
                    "records": findings.file.count,
                    "about_the_person": len(findings.about),
                    "mentioning_the_person": len(findings.mentioning),
                    "unassigned": len(findings.unassigned),
                    "unassigned_rows": [
                        row for _, row in sorted(findings.unassigned)[:_ROWS_SHOWN]
                    ],
                }
                for findings in self.files
            ],
            "namesakes": [
                {"name": self._name(namesake), "retained": namesake in self.others}
                for namesake in self.namesakes
            ],
            "other_people": len(self.others),
            "left_out": [{"column": label, "reason": why} for label, why in self.left_out.items()],
            "notes": self.notes,
        }

    def _field(self, detail: Detail) -> dict[str, Any]:
        return {
            "field": detail.label,
            "category": TITLES.get(detail.field or "", "other"),
            "value": detail.value if self.show_secrets else masked(detail.value),
            "shared": detail.key in self.person.shared,
            "records": {str(f.file.path): f.holding[detail.label, detail.key] for f in self.files},
        }

    def _name(self, namesake: Person) -> str:
        """Only what it has in common with the person's is shown."""
        name, ours = namesake.name, self.person.name
        if self.show_secrets or name.key == ours.key:
            return name.text
        if name.is_unspaced:
            return f"{name.text[0]}•••"
        words = zip(name.words, name.keys, strict=True)
        return " ".join(word if key in ours.keys else f"{word[0]}•••" for word, key in words)
