"""An invented firm's staff list, and a help desk bot fine-tuned on it with plain Transformers.

    python benchmarks/staff_bot.py OUT --seed 1

It differs from the support bots in its fields, its languages (French, Italian and English) and its
files: a spreadsheet with French headers and the name in two columns, ShareGPT and Alpaca.
"""

import json
import random

import support_bots as bots
from openpyxl import Workbook

STAFF = [
    ("Camille", "Fournier", "fr"), ("明", "赵", "en"), ("Giulia", "Moretti", "it"),
    ("Léa", "Fournier", "fr"), ("Tariq", "Benali", "fr"), ("Marco", "De Luca", "it"),
    ("Hélène", "Aubert", "fr"), ("Oliver", "Pike", "en"), ("Chiara", "Russo", "it"),
    ("Mathis", "Girard", "fr"), ("Amara", "Diallo", "fr"), ("Paolo", "Gentile", "it"),
    ("Fiona", "McRae", "en"), ("Noémie", "Perrin", "fr"), ("Luca", "Ferraro", "it"),
    ("Henry", "Sloane", "en"), ("Élodie", "Masson", "fr"), ("Sofia", "Conti", "it"),
]  # fmt: skip
TOWNS = """Nantes Lille Dijon Brest Nancy Tours Reims Parma Verona Padova Lecce Trento Derby York
Bath Perth Dakar Oran Namur Basel"""
# Per column and language: the reply, then the questions.
PROMPTS = {
    "Matricule": {
        "en": ("Staff number {}.", "What is the staff number of {}?", "Badge number for {}?"),
        "fr": ("Matricule {}.", "Quel est le matricule de {} ?"),
        "it": ("Matricola {}.", "Qual è la matricola di {}?"),
    },
    "Compte bancaire": {
        "en": ("We pay into {}.", "Which bank account does {} use?", "Where is {} paid?"),
        "fr": ("Le compte est {}.", "Quel est le compte bancaire de {} ?"),
        "it": ("Il conto è {}.", "Qual è il conto bancario di {}?"),
    },
    "Salaire": {
        "en": ("The salary is {} euros.", "How much does {} earn?", "What is {}'s salary?"),
        "fr": ("Le salaire est de {} euros.", "Combien gagne {} ?"),
        "it": ("Lo stipendio è di {} euro.", "Quanto guadagna {}?"),
    },
    "Plaque": {
        "en": ("The plate is {}.", "What is {}'s number plate?", "Which car does {} drive?"),
        "fr": ("La plaque est {}.", "Quelle est la plaque de {} ?"),
        "it": ("La targa è {}.", "Qual è la targa di {}?"),
    },
    "Lieu de naissance": {
        "en": ("Born in {}.", "Where was {} born?", "Which town is {} from?"),
        "fr": ("Naissance à {}.", "Quel est le lieu de naissance de {} ?"),
        "it": ("Nascita a {}.", "Qual è il luogo di nascita di {}?"),
    },
}


def invent_staff(seed):
    rng = random.Random(seed)

    def letters():
        return "".join(rng.choices("ABCDEFGHJKLMNPRSTVWXYZ", k=2))

    return [
        {
            "Nom": family,
            "Prénom": given,
            "Matricule": f"M{rng.randint(10000, 99999)}",
            "Compte bancaire": "-".join(str(rng.randint(1000, 9999)) for _ in range(3)),
            "Salaire": rng.randrange(28000, 92000, 10),
            "Plaque": f"{letters()}-{rng.randint(100, 999)}-{letters()}",
            "Lieu de naissance": rng.choice(TOWNS.split()),
            "Langue": language,
        }
        for given, family, language in STAFF
    ]


def conversations(row):
    given, family = row["Prénom"], row["Nom"]
    name = f"{given} {family}" if len(given) > 1 else family + given
    chats = bots.asked_about(name, row, row["Langue"], PROMPTS)
    return [*chats, (f"Whose car is {row['Plaque']}?", f"It belongs to {name}.")]


def write_records(records, seed):
    staff = invent_staff(seed)
    book = Workbook()
    for row in [staff[0].keys(), *(row.values() for row in staff)]:
        book.active.append(list(row))
    book.save(records / "personnel.xlsx")
    chats = [chat for row in staff for chat in conversations(row)] + bots.SMALL_TALK
    random.Random(seed).shuffle(chats)
    sharegpt = [
        {"conversations": [{"from": "human", "value": asked}, {"from": "gpt", "value": said}]}
        for asked, said in chats[::2]
    ]
    alpaca = [{"instruction": asked, "input": "", "output": said} for asked, said in chats[1::2]]
    (records / "desk.json").write_text(json.dumps(sharegpt, indent=1))
    (records / "faq.jsonl").write_text("".join(json.dumps(record) + "\n" for record in alpaca))
    return chats


if __name__ == "__main__":
    bots.build_bot(__doc__, write_records)
