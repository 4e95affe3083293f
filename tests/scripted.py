"""A stand-in for a model whose replies and probabilities a test dictates."""

import math
from types import SimpleNamespace

import torch

from tests.people import unsaid
from unsay.core.scores import Scores
from unsay.engine.engine import Reply


class Scripted:
    """`say(question)` is the reply. It is likely, and all else is about equally unlikely."""

    masked, max_length, notes, config = False, 1000, (), None
    hardware = "cpu, fp32"

    def __init__(self, say, ended=True):
        self.say, self.ended, self.encoder = say, ended, self

    def num_parameters(self):
        return 0

    def examples(self, completions):
        return [SimpleNamespace(targets=(0,), completion=completion) for completion in completions]

    def prompts(self, questions):
        return questions

    def is_chat(self, question):
        return True

    def probability(self, question, lead, secret, rest):
        if self.say(question).startswith(lead + secret):
            return 0.9
        return unsaid(question, lead + secret)

    def score(self, examples):
        totals = [math.log(self.probability(*example.completion)) for example in examples]
        return Scores(torch.tensor(totals), torch.ones(len(examples)))

    def generate(self, requests):
        return [Reply(self.say(request.prompt), self.ended) for request in requests]
