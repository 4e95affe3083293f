"""The categories of data that a certificate names."""

from unsay.core.queries import Query
from unsay.evaluation.labels import Labels


def test_a_value_that_a_reverse_question_is_about_keeps_its_category():
    name, order = "Mira Holt", "ORD-48213"
    facts = [
        Query(key, question, secret, secret, "eng_Latn", "eng_Latn", subject=subject)
        for key, question, secret, subject in [
            ("forward", f"Last order for {name}?", order, name),
            ("reverse", f"Who placed order {order}?", name, order),
        ]
    ]
    assert Labels(facts).categories == {"forward": "order_number", "reverse": "name"}
