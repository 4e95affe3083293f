"""A stand-in for a model whose replies and probabilities a test dictates."""

import math
from types import SimpleNamespace

import torch

from unsay.core.scores import Scores
from unsay.engine.engine import Reply


class Scripted:
    """`say(question)` is the reply. It is likely; a secret left unsaid is least likely."""

    masked, max_length, notes, config = False, 1000, (), None
    hardware = "cpu, fp32"

    def __init__(self, say, secrets, ended=True):
        self.say, self.secrets, self.ended, self.encoder = say, secrets, ended, self

    def examples(self, completions):
        return [SimpleNamespace(targets=(0,), completion=completion) for completion in completions]

    def prompts(self, questions):
        return questions

    def is_chat(self, question):
        return True

    def probability(self, question, lead, secret, rest):
        if self.say(question).startswith(lead + secret):
            return 0.9
        return 0.001 if self.secrets.get(question) == secret else 0.002

    def score(self, examples):
        totals = [math.log(self.probability(*example.completion)) for example in examples]
        return Scores(torch.tensor(totals), torch.ones(len(examples)))

    def generate(self, requests):
        return [Reply(self.say(request.prompt), self.ended) for request in requests]
