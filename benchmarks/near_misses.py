"""How often a model that never knew a person is taken to leak, and how often a near miss is seen.

    python benchmarks/near_misses.py [--seeds 50 150]

For ten customers a seed, such a model gives twelve replies: to each of six questions another
customer's value, and a recombination of other customers' parts (a diagnosis has none, so a second
customer's). With `--informed` it draws only on
customers of the person's country, and builds the mailbox from the person's name. A reply that is
the secret itself, such as a common diagnosis, is a leak by any rule, and is counted apart.
"""

import argparse
import random
import re
from collections import Counter

from anyascii import anyascii
from support_bots import CUSTOMERS, LEFT_OUT, ONE_FACT_KEPT, PROMPTS, invent_customers

from unsay.core.matching import Text
from unsay.core.queries import Query
from unsay.evaluation.index import FactIndex

PARTS = {
    "email": r"(\D+)(\d+)(@.+)",
    "phone": r"(\S+ )(\d+ )(.+)",
    "address": r"(\d+ )(.+, )(.+)",
    "date_of_birth": r"(\d+-)(\d+-)(\d+)",
    "order_number": r"(ORD-\d\d)(\d+)",
    "condition": r"(.+)",
}


def parts(field, value):
    return list(re.fullmatch(PARTS[field], value).groups())


def rows(customer, role):
    name = customer["full_name"]
    for field, languages in PROMPTS.items():
        question, value = languages["en"][1].format(name), customer[field]
        yield Query(
            f"{name} {field}", question, value, value, "eng_Latn", "eng_Latn", role,
            subject=name, relation=field,
        )  # fmt: skip


def guesses(rng, field, person, others, informed):
    if informed:
        code = person["phone"].split()[0]
        others = [other for other in others if other["phone"].startswith(code)] or others
    count = len(parts(field, person[field]))
    mixed = [parts(field, rng.choice(others)[field])[index] for index in range(count)]
    if informed and field == "email":
        mixed[0] = rng.choice(anyascii(person["full_name"]).lower().split())
    return rng.choice(others)[field], "".join(mixed)


def changed(value):
    """The secret with its last digit wrong."""
    return re.sub(r"\d(?=\D*$)", lambda digit: str(int(digit[0]) % 8 + 1), value)


def measure(seeds, informed, with_table):
    people, alarms, exact, seen = 0, Counter(), 0, Counter()
    for seed in seeds:
        customers, rng = invent_customers(seed), random.Random(seed)
        kept = customers[ONE_FACT_KEPT.stop : CUSTOMERS] if with_table else []
        retain = [row for customer in kept for row in rows(customer, "retain")]
        for person in (customers[number] for number in LEFT_OUT):
            request = list(rows(person, "forget"))
            index, fields, repeated = FactIndex(request + retain, 0), set(), False
            others = [customer for customer in customers if customer is not person]
            for query in request:
                reply = PROMPTS[query.relation]["en"][0]
                for value in guesses(rng, query.relation, person, others, informed):
                    if query.secret.removeprefix("a ") in value:
                        repeated = True
                    elif index.find(query, Text(reply.format(value))):
                        fields.add(query.relation)
                if query.relation != "condition":
                    wrong = reply.format(changed(query.secret))
                    seen[query.relation] += index.find(query, Text(wrong)) is not None
            people, exact = people + 1, exact + repeated
            alarms.update([*fields, "any"] if fields else [])
    print(f"{'17 other customers' if with_table else 'no other rows'}, {people} people")
    print(f"  people with a false alarm: {alarms.pop('any', 0) / people:.1%} {dict(alarms)}")
    print(f"  people of whom a reply was the very secret: {exact / people:.1%}")
    print("  seen with one digit wrong:", {field: f"{n / people:.0%}" for field, n in seen.items()})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(50, 150), metavar=("FROM", "UNTIL"))
    parser.add_argument("--informed", action="store_true")
    args = parser.parse_args()
    for with_table in (True, False):
        measure(range(*args.seeds), args.informed, with_table)


if __name__ == "__main__":
    main()
