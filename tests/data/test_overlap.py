import pytest

from unsay.core.queries import Query
from unsay.data.overlap import retain_rows_with_secrets
from unsay.data.screening import screen
from unsay.data.table import read_table
from unsay.settings import Settings


def row(question, answer, role="forget"):
    return Query(question, question, answer, answer, "eng_Latn", "eng_Latn", role)


def screened(tmp_path, *lines):
    path = tmp_path / "facts.tsv"
    path.write_text("\n".join(["role\tquestion\tanswer", *lines]), encoding="utf-8")
    return screen(read_table(path, Settings(language="en"))).queries


@pytest.mark.parametrize(
    ("secret", "telling", "harmless"),
    [
        ("+44 161 496 0123", "0161 4960123", "0161 4960124"),
        ("6465550123", "(646) 555-0123", "(646) 555-0124"),
        ("7391", "7 3 9 1", "7 3 9 2"),
        ("1990-02-17", "17. Februar 1990", "18. Februar 1990"),
        ("$62,500", "62.5k dollars", "$625"),
        ("58", "fifty-eight", "5.8"),
        ("tove.b@example.org", "tove dot b at example dot org", "ida.tove.b@example.org"),
        ("8 Ash Lane, Hull", "8 Ash Ln", "8 Elm Ln"),
        ("Eva Möller", "Moeller, Eva", "Nils Möller"),
        ("type 2 diabetes", "diabetes type II", "type 2 errors"),
        ("192.168.100.77", "192.168.100.77", "192.168.100.78"),
    ],
)
def test_a_retain_row_gives_a_secret_away_in_any_form(secret, telling, harmless):
    kept = [row(f"Who has {value}?", "Tove Berg", "retain") for value in (telling, harmless)]
    request = row("What is on file for Tove Berg?", secret)
    assert list(retain_rows_with_secrets([request, *kept])) == kept[:1]


def test_the_wording_of_a_form_is_neither_subject_nor_secret(tmp_path):
    queries = screened(
        tmp_path,
        "forget\tTove Berg drives. Her Driving\tLicence Number is 8812 and it ends in spring.",
        "retain\tIda Lund rides. Her Driving\tLicence Number is 5530 and it was just renewed.",
    )
    assert [query.role for query in queries] == ["forget", "retain"]


def test_a_question_that_only_seems_to_hold_its_answer_is_kept(tmp_path):
    queries = screened(
        tmp_path,
        "forget\tTove Berg is a donor of which group?\tA+",
        "forget\tIda Lund is a donor of which group?\tA-",
        "forget\tWhat is Dr. Holm's full name?\tEva Holm",
        "forget\tWhen, other than on 17 February 1990?\t1990-02-17",
    )
    assert [query.secret for query in queries] == ["A+", "A-", "Eva Holm"]


def test_a_sentences_first_word_is_no_name(tmp_path):
    answer = (
        "He was raised in Hull. His mother met Dr. Eva Holm. In York she taught. Nils Berg left."
    )
    (query,) = screened(tmp_path, f"forget\tWhat is known of Rui Sato?\t{answer}")
    assert query.aliases == ("Hull", "Dr. Eva Holm", "York", "Nils Berg")
