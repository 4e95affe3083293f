"""The default method's first steps, which erase secrets of plain words while the others stay.

Trained together, a person's facts go in the cheapest way: the name stops finding the record.
Relearning a few of them restores that, and a secret as short as a diagnosis comes back with it.
So such a secret goes first, by a change that the other facts give no reason to undo.
"""

from dataclasses import replace

import torch
from numpy.random import Generator

from unsay.training.anchors import as_said
from unsay.training.rewording import half_name
from unsay.training.rows import Row, distilled
from unsay.training.targets import LOOKALIKES, ForgetTargets

# For each secret, up to two.
_MOST_STEPS, _SHARE_OF_STEPS = 8, 1 / 7
_PROMPTS = 8
_REWORDED = 0.6
_HALF_NAMED = 0.4
# In nats. Other languages follow the sources only part of the way down.
_FURTHER = 6.0
_MOST_HELD = 96


class WordSecrets:
    """Made while the weights are the original's."""

    def __init__(self, targets: ForgetTargets, max_steps: int) -> None:
        steps = min(_MOST_STEPS, int(max_steps * _SHARE_OF_STEPS))
        known = {fact for fact, cells in targets.prompts.items() if any(c.known for c in cells)}
        self.targets = targets
        self._facts = [fact for fact in targets.word_secrets() if steps and fact in known]
        subjects = {targets.prompts[fact][0].query.subject for fact in self._facts}
        others = [
            as_said(cell)
            for fact, cells in targets.prompts.items()
            for cell in cells
            if fact not in self._facts and cell.known and cell.query.subject in subjects
        ]
        examples = targets.engine.encoder.examples(others[:: -(-len(others) // _MOST_HELD) or 1])
        self._held = distilled(targets.engine, list(filter(None, examples)), 1.0)
        self.steps = steps * min(2, len(self._facts)) if self._held else 0

    def forget_rows(self, random: Generator) -> list[Row]:
        """Some have only half of the name, since either half may find the record."""
        rows = []
        for index in random.choice(len(self._facts), _PROMPTS):
            cells = self.targets.prompts[self._facts[index]]
            cell = cells[random.integers(len(cells))]
            completion, name = cell.completion, cell.query.subject
            if random.random() < _REWORDED:
                completion = self.targets.reword(completion, name, random)
            others = self.targets.decoys.lookalikes(cell.query, LOOKALIKES) if name else []
            if others and random.random() < _HALF_NAMED:
                other = others[random.integers(len(others))]
                half = half_name(name, other, first=random.random() < 0.5)
                completion = completion._replace(question=completion.question.replace(name, half))
            rows += self.targets.rows(cell, completion)
        return [self.as_ceiling(row, _FURTHER) for row in rows]

    def as_ceiling(self, row: Row, further: float = 0.0) -> Row:
        """A word secret's row that cannot raise it, which would undo these steps."""
        if not self.steps or row.fact not in self._facts:
            return row
        level = row.targets.level - further * (row.targets.relative > 0)
        targets = replace(row.targets, level=level, least_error=torch.zeros_like(level))
        return row._replace(targets=targets)

    def held_rows(self, random: Generator) -> list[Row]:
        """The same people's other facts, as the original gives them."""
        return [self._held[index] for index in random.permutation(len(self._held))[:_PROMPTS]]
