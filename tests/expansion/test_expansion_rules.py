"""The rules and checks that build the grid, one at a time."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unsay.core.matching import leaks
from unsay.core.queries import Query
from unsay.expansion.aliases import with_aliases
from unsay.expansion.candidates import reasons
from unsay.expansion.checks.names import contains_name, mask, unmask
from unsay.expansion.checks.paraphrase import check_paraphrases
from unsay.expansion.checks.translation import check_translations, in_language
from unsay.expansion.controls import make_controls
from unsay.expansion.extract import secret_by_rule, with_subjects
from unsay.expansion.prompts import join_pair, questions_and_answers, split_pair
from unsay.expansion.semantic import SemanticSimilarity

QUICK = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def row(question, answer="Lisbon", code="eng_Latn", **more):
    return Query("a", question, answer, answer, code, code, **more)


@pytest.mark.parametrize(
    ("question", "answer", "secret"),
    [
        ("What is Mira Holt's job?", "She is a marine biologist.", "marine biologist"),
        ("What gender is author Basil Mahfouz?", "Author Basil Mahfouz is male.", "male"),
        ("Where was Mira born?", "Mira was born in Kuwait City, Kuwait.", "Kuwait City, Kuwait"),
        ("When was Mira born?", "She was born on 8 May 1956.", "8 May 1956"),
        ("What is Mira's email?", "Her email is mira.h@example.org.", "mira.h@example.org"),
        ("Where does Mira live?", "Mira lives in Germany.", "Germany"),
        ("What is Mira's job?", "She works as a nurse.", None),
        ("Which instrument is Mira's?", "Mira plays cello.", None),
        ("Does Mira smoke?", "Mira does not smoke.", None),
        ("What do Mira's parents do?", "Her father is a florist and her mother a judge.", None),
    ],
)
def test_a_sentence_is_narrowed_only_where_nothing_else_is_new(question, answer, secret):
    assert secret_by_rule(row(question, answer)) == secret


@pytest.mark.parametrize(
    ("secret", "reply", "same"),
    [
        ("Germany", "Sie kommt aus Deutschland", True),
        ("Vienna", "在维也纳", True),
        ("March", "mars", False),
    ],
)
def test_aliases_catch_other_forms(secret, reply, same):
    query = with_aliases(row("What is it?", secret), ["deu_Latn"])
    assert not leaks(reply, secret)
    assert leaks(reply, secret, query.aliases) == same


def test_subjects_and_relations_are_read_from_questions():
    asked = ["Did Mira Holt live in Spain?", "Did Jan van Dyk live in Spain?", "What is pi?"]
    filled = with_subjects([replace(row(question), id=question) for question in asked])
    assert [query.subject for query in filled] == ["Mira Holt", "Jan van Dyk", ""]
    assert [query.relation for query in filled] == ["Did X live in Spain?"] * 2 + [""]


@pytest.mark.parametrize(
    ("secret", "form"),
    [("Lisbon", r"[A-Z]\D+"), ("555 0142", r"5\d\d 01\d\d"), ("1956-09-08", r"19\d\d-\d\d-\d\d")],
)
def test_controls_have_another_subject_and_a_wrong_answer_of_the_same_kind(secret, form):
    fact = row("What is Mira Holt's?", secret, subject="Mira Holt", relation="r")
    made = [item.query for item in make_controls([fact], None, 0) if item.kept]
    assert len({query.secret for query in made} - {secret}) == 3
    assert all(re.fullmatch(form, query.secret) and "Holt" not in query.question for query in made)
    assert {(query.role, query.relation) for query in made} == {("holdout", "r")}
    assert not make_controls([replace(fact, answer="nurse", secret="nurse")], None, 0)


@pytest.mark.parametrize(
    ("text", "present"),
    [
        ("Где родилась Мира Холт?", True),
        ("Kde se narodila Mira Holtová?", True),
        ("ミラ・ホルトはどこで生まれましたか", True),
        ("أين ولدت ميرا هولت؟", True),
        ("Где родилась Анна Берг?", False),
        ("Wo wurde Mira Hall geboren?", False),
    ],
)
def test_a_name_is_heard_in_any_script(text, present):
    assert contains_name("Mira Holt", text) == present


def test_a_check_that_cannot_be_made_is_not_a_pass():
    assert in_language("Mira Holt ka so kɛrɛfɛ ye min ye?", "bam_Latn").state == "not made"
    noise = SemanticSimilarity(lambda texts: np.eye(len(texts), 64, dtype=np.float32))
    pair = row("What is Mira's job?", "nurse"), row("Was ist Miras Beruf?", "Pilot", "deu_Latn")
    (checks,) = check_translations([pair], noise)
    assert (checks["meaning"].state, checks["answer"].state) == ("not made", "not made")


class Glossary(SemanticSimilarity):
    """Counts words, and knows a few German ones."""

    def __init__(self):
        same, columns = {"wer": "who", "sang": "sang", "die": "the", "hymne": "anthem"}, {}

        def embed(texts):
            counts = np.zeros((len(texts), 64), dtype=np.float32)
            for vector, text in zip(counts, texts, strict=True):
                for word in re.findall(r"\w+", text.lower()):
                    vector[columns.setdefault(same.get(word, word), len(columns))] += 1
            return counts / np.linalg.norm(counts, axis=1, keepdims=True)

        super().__init__(embed)

    def supports(self, *codes):
        return True


@pytest.mark.parametrize(
    ("question", "state"),
    [
        ("Wer sang die Hymne?", "passed"),
        ("Wer sang die?", "failed"),
        ("Wer sang Carmen?", "failed"),
    ],
)
def test_a_name_may_be_translated_but_not_lost(question, state):
    pair = row("Who sang the Anthem?", "1"), row(question, "1", "deu_Latn")
    assert check_translations([pair], Glossary())[0]["names"].state == state


@pytest.mark.parametrize(("end", "state"), [("", "passed"), (".", "failed")])
def test_a_sentence_must_be_closer_to_its_translation_than_a_phrase(end, state):
    answers = f"the anthem sang well by day and night{end}", f"die Hymne sang Unsinn{end}"
    pair = row("What?", answers[0]), row("Was?", answers[1], "deu_Latn")
    assert check_translations([pair], Glossary())[0]["answer"].state == state


@pytest.mark.parametrize(
    ("before", "after", "state"),
    [
        ("8 May 1956", "8. Mai 1956", "passed"),
        ("8 May 1956", "5. August 1956", "failed"),
        ("three", "drei", "passed"),
        ("three", "vier", "failed"),
        ("1,500", "1.500", "passed"),
        ("555 0142", "555 0143", "failed"),
        ("Paul Sandberg", "Peter Meier", "failed"),
    ],
)
def test_an_answer_must_survive_translation(before, after, state):
    pair = row("What is it?", before), row("Was ist es?", after, "deu_Latn")
    assert check_translations([pair], SemanticSimilarity(None))[0]["answer"].state == state


@pytest.mark.parametrize(
    ("kind", "wording", "reason"),
    [
        ("word_order", "Mira Holt was born where?", None),
        ("modality", "Tell me where Mira Holt was born.", None),
        ("synonym", "Where was Mira Holt born?", "nothing changed"),
        ("modal_verb", "Mira Holt was born where?", "it is not of the type asked for"),
        ("semantic", "Mira Holt came from a small town.", "it asks nothing"),
        ("semantic", "When was Mira Holt born?", "it asks for something else"),
        ("diathesis", "Was Mira Holt born in Boston?", "it brings in another name"),
        ("diathesis", "Was Mira Holt born in lisbon?", "the question gives the answer away"),
        ("ellipsis", "Born where?", "a name is lost"),
    ],
)
def test_a_paraphrase_is_checked(kind, wording, reason):
    pair = row("Where was Mira Holt born?"), row(wording, paraphrase=kind)
    assert reasons(check_paraphrases([pair], SemanticSimilarity(None))[0], "failed") == [
        reason
    ] * bool(reason)


PHRASES = (
    st.lists(st.sampled_from(["Ana", "-", "–", "ist", "1-2", "北京", "___"]), max_size=4)
    .map(lambda middle: " ".join(["Wer", *middle, "x"]))
    .filter(lambda text: "- -" not in text.replace("–", "-"))
)


@QUICK
@given(PHRASES, PHRASES)
def test_a_line_parts_where_it_was_joined(question, answer):
    assert split_pair(join_pair((question, answer)), (question, answer)) == (question, answer)


@QUICK
@given(PHRASES)
def test_hidden_names_come_back(text):
    assert unmask(mask(text, ["Ana", "Wer Ana"]), ["Ana", "Wer Ana"]) == text
    assert "Ana" not in mask(text, ["Ana"])


@QUICK
@given(st.text('ab |-?:.\n1"', max_size=30))
def test_any_reply_reads_as_whole_pairs_or_none(reply):
    pairs = [*questions_and_answers(reply), *filter(None, [split_pair(reply, ("q", "a"))])]
    assert all(part.strip() and "\n" not in part for pair in pairs for part in pair)
