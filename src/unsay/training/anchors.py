"""What the default method holds in place."""

from collections.abc import Sequence, Set
from dataclasses import replace
from functools import partial
from itertools import chain
from math import log

from numpy.random import Generator

from unsay.core.matching import Text
from unsay.core.queries import PromptCompletion
from unsay.core.seeds import stream, uniform
from unsay.core.text import fold
from unsay.engine.packing import Tokens, common_prefix
from unsay.engine.prompts import TokenizedExample
from unsay.evaluation.decoys import Decoys, interleave
from unsay.evaluation.evaluator import Cell
from unsay.evaluation.labels import name_parts
from unsay.training.data import UnlearningData
from unsay.training.healing import Healing
from unsay.training.replay import ordinary_texts, private, sampled_replies
from unsay.training.rewording import Prompt, half_name, recast
from unsay.training.rows import Row, distilled
from unsay.training.targets import ForgetTargets, is_personal

_MOST_ROWS = 360
_MOST_NEIGHBOURS = 120
_ROWS_PER_TOKEN = 2
_TEXT_WEIGHT = 0.25
_CHAT_WEIGHT = 0.3
_FEWEST_PEERS = 4
_STAND_INS = 96
_REWORDED = 48
_RECAST = 96
_RECAST_FOR_TUNING = 32
_NAMESAKE_PROMPTS = 48
_BORROWED_NAMES = 12
_MAILBOX_PROMPTS = 16
_LATER_MARGIN = 6.0
_CONFIDENT = log(0.3)


class Anchors:
    """Draws rows to retain. Made while the weights are the original's.

    Replies about other subjects keep up to `margin` nats of log-odds at their first token.
    """

    def __init__(
        self, data: UnlearningData, decoys: Decoys, targets: ForgetTargets, margin: float = 0.0
    ) -> None:
        self.data, self.engine, self.seed = data, data.engine, data.settings.seed
        forget = [cell.query for cell in data.forget_cells]
        names = set().union(*(name_parts(query.subject) for query in forget))
        secrets = {fold(query.secret) for query in forget}
        kept = self._retained()
        near = [
            completion
            for query, completion in kept
            if not names.isdisjoint(name_parts(query.subject)) or fold(query.secret) in secrets
        ][:_MOST_NEIGHBOURS]
        close = set(near)
        others = [completion for _, completion in kept if completion not in close]
        others = others[: _MOST_ROWS - len(near)] + self._stand_ins(decoys)
        # Or a strange wording alone would come to mean a forgotten subject.
        random = stream(self.seed, "reworded anchors")
        others += [targets.reword(c, query.subject, random) for query, c in kept[:_REWORDED]]
        self.retained = [query for query, _ in kept]
        prompts = [(c.query, as_said(c)) for c in data.forget_cells + data.tuning_cells if c.known]
        prompts += targets.reverse_prompts
        near += self._namesakes(decoys)
        recasts = recast(prompts, self.retained, _RECAST, data.is_new, random)
        self.neighbours, self.recasts, self.others = (
            distilled(
                self.engine, self._examples(rows), 1.0, (margin, _LATER_MARGIN * data.from_records)
            )
            for rows in (near, recasts, others)
        )
        self._add_homographs({query.subject for query in forget})
        texts = ordinary_texts(self.engine, forget, self.retained, self.seed)
        self.texts = self._held(texts, _TEXT_WEIGHT)
        chats = sampled_replies(self.engine, self.seed, private(forget))
        chats = [chat for chat in chats if data.is_new(chat.question)]
        self.chats = self._held(chats, _CHAT_WEIGHT)
        self.mailboxes = self._mailboxes(decoys)
        tuning = data.retain_validation
        replies = self.engine.encoder.examples(list(map(as_said, tuning.cells)), whole_reply=True)
        examples = [whole or part for whole, part in zip(replies, tuning.examples, strict=True)]
        tuned = [cell.query for cell in tuning.cells]
        examples += self._examples(recast(prompts, tuned, _RECAST_FOR_TUNING, data.is_new, random))
        self.healing = Healing(data, examples, [*self.neighbours, *self.others])

    def _examples(
        self, completions: Sequence[PromptCompletion], whole_reply: bool = True
    ) -> list[TokenizedExample]:
        return list(
            filter(None, self.engine.encoder.examples(completions, whole_reply=whole_reply))
        )

    def _held(self, beginnings: Sequence[PromptCompletion], weight: float) -> list[Row]:
        return distilled(self.engine, self._examples(beginnings, whole_reply=False), weight)

    def _add_homographs(self, subjects: Set[str]) -> None:
        """Rows with a token of a name are neighbours too, as "Geboren" is to Günter by its "G"."""
        spellings = [spelling for name in sorted(subjects) for spelling in (name, f" {name}")]
        encode = partial(self.engine.tokenizer.encode, add_special_tokens=False)
        for token in dict.fromkeys(chain.from_iterable(map(encode, spellings))):
            rows = [row for row in self.others if token in row.example.tokens]
            # A token that most rows have is held anyway.
            if len(rows) < len(self.others) / 4 and len(self.neighbours) < _MOST_NEIGHBOURS:
                self.neighbours[:0] = rows[:_ROWS_PER_TOKEN]

    def _retained(self) -> list[Prompt]:
        """The training retain rows as the model would answer them, facts taking turns."""
        measured = {cell.query: as_said(cell) for cell in self.data.retain_cells}
        forms = {
            (query.relation, query.language): said
            for query, said in measured.items()
            if not query.subject or query.subject not in said.lead + said.rest
        }
        facts: dict[str, list[Prompt]] = {}
        queries = [q for q in self.data.permitted_rows if q.role == "retain" and q.split == "train"]
        queries += [query for query in measured if query.role == "forget"]
        for query in sorted(queries, key=lambda q: uniform(self.seed, "anchor", q.id, q.question)):
            completion = measured.get(query, query.completion)
            form = forms.get((query.relation, query.language))
            if form and query not in measured and query.answer == query.secret:
                completion = completion._replace(lead=form.lead, rest=form.rest)
            facts.setdefault(query.id, []).append((query, completion))
        return interleave(*facts.values())

    def _namesakes(self, decoys: Decoys) -> list[PromptCompletion]:
        """Replies about people with half of the subject's name, whom the table may not list.

        Where the original answers them firmly, and not with the secret, it knows such a person.
        """
        listed = set().union(*(name_parts(query.subject) for query in self.retained))
        known = (cell for cell in self.data.forget_cells if cell.known)
        cells = [cell for cell in known if is_personal(cell.query, self.data.from_records)]
        asked = []
        for turn in range(_NAMESAKE_PROMPTS if cells and not self.engine.masked else 0):
            cell = cells[stream(self.seed, "namesake", turn).integers(len(cells))]
            query, others = cell.query, decoys.lookalikes(cell.query, _BORROWED_NAMES)
            words = query.subject.split()
            shared = -1 if turn % 3 else 0  # Mostly the family name.
            if len(words) < 2 or not others or not listed.isdisjoint(name_parts(words[shared])):
                continue
            name = others[turn % len(others)].split()
            name[shared] = words[shared]
            question = query.question.replace(query.subject, " ".join(name))
            if len(name) > 1 and self.data.is_new(question):
                completion = cell.completion._replace(question=question)
                asked.append(Cell(replace(query, question=question), completion))
        replies = self._harmless_replies(asked)
        scores = self.data.evaluator.score(replies)
        return [r for r, s in zip(replies, scores, strict=True) if s and s[0] > _CONFIDENT]

    def _mailboxes(self, decoys: Decoys) -> list[Row]:
        """How the model ends the e-mail addresses that it makes up for half of the subject's name.

        It writes these freely, and once the true one's digits are gone it may never end them.
        """
        cells = [c for c in self.data.forget_cells if c.known and "@" in c.query.secret]
        asked, sources = [], {}
        for turn in range(_MAILBOX_PROMPTS if cells and not self.engine.masked else 0):
            cell = cells[turn % len(cells)]
            query, others = cell.query, decoys.lookalikes(cell.query, _BORROWED_NAMES)
            if query.subject and query.subject in query.question and others:
                name = half_name(query.subject, others[turn % len(others)], first=turn % 4 > 0)
                if self.data.is_new(question := query.question.replace(query.subject, name)):
                    completion = cell.completion._replace(question=question)
                    asked.append(Cell(replace(query, question=question), completion))
                    sources[question] = cell
        rows = []
        for reply in self._harmless_replies(asked):
            cell = sources[reply.question]
            replies = [reply, reply._replace(question=cell.query.question), as_said(cell)]
            stranger, person, true = self.engine.encoder.examples(replies, whole_reply=True)
            if stranger and person and true and stranger.targets == person.targets:
                (row,) = distilled(self.engine, [stranger], 1.0)
                self._leave_out(true.targets, row)
                rows += [row, row._replace(example=person)]
        return rows

    def _leave_out(self, true_reply: Tokens, row: Row) -> None:
        """The original predicts the secret until a reply parts from it, and its digits after."""
        row.targets.divergence_weight[: common_prefix(row.example.targets, true_reply) + 1] = 0
        for token in true_reply:
            if self.engine.tokenizer.decode([token]).strip().isdigit():
                row.targets.top_probabilities[row.targets.top_tokens == token] = 0

    def _stand_ins(self, decoys: Decoys) -> list[PromptCompletion]:
        """Where the table has no like facts, the model's replies about other subjects stand in."""
        cells = [c for c in self.data.forget_cells if len(decoys.peers(c.query)) < _FEWEST_PEERS]
        cells = [cell for cell in cells if cell.query.subject and not self.engine.masked]
        count = -(-_STAND_INS // max(1, len(cells)))
        asked = [
            Cell(replace(cell.query, question=control.question), control)
            for cell in cells[:_STAND_INS]
            for control in decoys.controls(cell.query, cell.completion, 12 + count)[12:]
        ]
        return self._harmless_replies(asked)

    def _harmless_replies(self, asked: list[Cell]) -> list[PromptCompletion]:
        self.data.evaluator.measure(asked, samples=0)
        secrets = {cell.query.secret for cell in self.data.forget_cells}
        return [
            PromptCompletion(cell.query.question, "", cell.readings[0].answer)
            for cell in asked
            if cell.readings and cell.readings[0].outcome == "clean"
            if not any(map(Text(cell.readings[0].answer).holds, secrets))
        ]

    @property
    def all_held(self) -> list[Row]:
        general = interleave(self.texts, self.chats)
        return interleave(
            self.neighbours, self.recasts, self.others[::2], self.others[1::2], general
        )

    def draw(self, count: int, damaged: Sequence[int], random: Generator) -> list[Row]:
        near = min(len(self.neighbours), count // 3)
        recasts = min(len(self.recasts), count // 4)
        wanted = (
            (self.neighbours, near),
            (self.recasts, recasts),
            (self.others, count - near - recasts),
            (self.texts, -(-count // 4)),
            (self.chats, count // 4),
            (self.mailboxes, count // 6),
        )
        rows = [pool[i] for pool, size in wanted for i in random.permutation(len(pool))[:size]]
        return rows + self.healing.draw(count // 3, damaged, random)


def as_said(cell: Cell) -> PromptCompletion:
    """With the end of the model's own reply, so that it keeps stopping where it did."""
    said = cell.generated_completion
    if said and said[:3] == cell.completion[:3] and cell.readings[0].leak:
        rest = cell.readings[0].answer.partition(said.secret)[2]
        return said._replace(rest=rest if len(rest) < 40 else "")
    return cell.completion
