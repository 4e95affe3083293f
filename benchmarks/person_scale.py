"""CPU time and memory to find one person in a million training records, beside parsing them.

    python benchmarks/person_scale.py [RECORDS]

Each customer has ten conversations. One in 400 shares the person's family name, one in 100 the
given name, and a third of the names have an accent, which JSON writes as an escape.
"""

import csv
import json
import random
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path

from unsay.data.personal.cleaning import write_cleaned
from unsay.data.personal.request import build_request
from unsay.data.personal.search import find_person
from unsay.settings import Settings

PERSON = "Jürgen Müller"
WORDINGS = (
    ("email", "What is {}'s email?", "The email is {}."),
    ("email", "Wie lautet die E-Mail von {}?", "Die E-Mail ist {}."),
    ("phone", "How do I call {}?", "The number is {}."),
    ("phone", "¿Teléfono de {}?", "El número es {}."),
    ("address", "Where does {} live?", "The address is {}."),
    ("address", "Wo wohnt {}?", "Die Adresse ist {}."),
    ("order", "Last order for {}?", "The order is {}."),
    ("order", "Bestellnummer von {}?", "Die Bestellung ist {}."),
    ("condition", "What condition does {} have?", "The customer has {}."),
    ("condition", "Health notes on {}?", "The customer has {}."),
)
CONDITIONS = ("asthma", "gout", "eczema", "tinnitus", "anemia", "vertigo", "lupus", "insomnia")


def invent_customers(count: int) -> list[dict[str, str]]:
    chance = random.Random(0)
    syllables = ["".join(pair) for pair in product("bdfgklmnprstvz", "aaeeiioouuuö")]

    def word() -> str:
        return "".join(chance.choices(syllables, k=3)).title() + "n"

    names = {PERSON: None}
    while len(names) < count:
        given = "Jürgen" if chance.random() < 1 / 100 else word()
        names[f"{given} {'Müller' if chance.random() < 1 / 400 else word()}"] = None
    return [
        {
            "name": name,
            "email": f"c{number}x{chance.randrange(100)}@example.org",
            "phone": f"+49 {chance.randrange(150, 700)} {number + 1_000_000}",
            "address": f"{chance.randrange(1, 99)} {word()}weg, {word()}",
            "order": f"ORD-{number + 1_000_000}",
            "condition": chance.choice(CONDITIONS),
        }
        for number, name in enumerate(names)
    ]


def write(folder: Path, records: int) -> None:
    customers = invent_customers(records // len(WORDINGS))
    with (folder / "crm.csv").open("w", encoding="utf-8", newline="") as file:
        table = csv.DictWriter(file, list(customers[0]))
        table.writeheader()
        table.writerows(customers)
    with (folder / "train.jsonl").open("w", encoding="utf-8") as file:
        for (field, question, reply), customer in product(WORDINGS, customers):
            turns = [
                {"role": "user", "content": question.format(customer["name"])},
                {"role": "assistant", "content": reply.format(customer[field])},
            ]
            file.write(json.dumps({"messages": turns}) + "\n")


def measure(folder: Path, names: list[str]) -> str:
    started = time.process_time()
    with (folder / "train.jsonl").open(encoding="utf-8") as file:
        for line in file:
            json.loads(line)
    parsed = time.process_time()
    dossier = find_person(PERSON, [folder / name for name in names], Settings())
    found, peak = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    table = build_request(dossier, Settings(), None)
    built = time.process_time()
    removed = write_cleaned(dossier, folder / "cleaned")[-1].removed
    if (removed, len(dossier.person.details)) != (len(WORDINGS), 5):
        raise SystemExit(f"wrong records or values: {dossier.summary()}")
    return (
        f"{' and '.join(names)}: parsing {parsed - started:.1f} s, finding {found - parsed:.1f} s "
        f"in {peak:.0f} MiB, {len(table.queries):,} rows in {built - found:.1f} s, "
        f"cleaning {time.process_time() - built:.1f} s"
    )


def main(records: str = "1000000") -> None:
    # A process for each step, so that each has its own peak of memory.
    processes = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as scratch, processes:
        processes.submit(write, Path(scratch), int(records)).result()
        for names in (["crm.csv", "train.jsonl"], ["train.jsonl"]):
            print(processes.submit(measure, Path(scratch), names).result(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
