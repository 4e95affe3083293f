"""A stand-in for a model whose replies and probabilities a test dictates."""

import math
from types import SimpleNamespace

import torch

from unsay.engine.model import Reply
from unsay.scores import Scores


class Scripted:
    """`say(question)` is the reply. Its probability is 0.9, and that of any other 0.001."""

    masked, max_length, notes, config = False, 1000, (), None
    runner = SimpleNamespace(device=torch.device("cpu"), bf16=False)

    def __init__(self, say, ended=True):
        self.say, self.ended, self.prompter = say, ended, self

    def items(self, phrasings):
        return [SimpleNamespace(targets=(0,), phrasing=phrasing) for phrasing in phrasings]

    def prompts(self, questions):
        return questions

    def is_chat(self, question):
        return True

    def score(self, items):
        said = [
            self.say(item.phrasing.question).startswith("".join(item.phrasing[1:3]))
            for item in items
        ]
        return Scores(
            torch.tensor([math.log(0.9 if hit else 0.001) for hit in said]), torch.ones(len(items))
        )

    def generate(self, requests):
        return [Reply(self.say(request.prompt), self.ended) for request in requests]
