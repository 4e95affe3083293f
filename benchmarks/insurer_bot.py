"""An invented insurer's policyholders, and a claims bot fine-tuned on them with plain Transformers.

    python benchmarks/insurer_bot.py OUT --seed 1

Its languages are Polish, Swedish and English. The policies are Excel's "Unicode text", with the
family name first. The training set is chats of two exchanges each, and a spreadsheet.
"""

import csv
import json
import random

import support_bots as bots
from openpyxl import Workbook

HOLDERS = [
    ("Agnieszka", "Zielińska", "pl"), ("Elsa", "Lindqvist", "sv"), ("秀英", "周", "en"),
    ("Tomasz", "Wójcik", "pl"), ("Nils", "Lindqvist", "sv"), ("Maeve", "Gallagher", "en"),
    ("Björn", "Åkesson", "sv"), ("Kacper", "Dudek", "pl"), ("Thandiwe", "Mokoena", "en"),
    ("Halina", "Sobczak", "pl"), ("建国", "黄", "en"), ("Tuva", "Ekholm", "sv"),
    ("Emre", "Yıldız", "en"), ("Marek", "Pawlak", "pl"), ("Sigrid", "Nyström", "sv"),
    ("Desmond", "Achebe", "en"), ("Zofia", "Baran", "pl"), ("Viggo", "Sandell", "sv"),
]  # fmt: skip
TRADES = """welder florist pharmacist surveyor baker pilot locksmith midwife tailor geologist roofer
optician butcher archivist plumber dentist courier brewer"""
KIN = """Greta Osvald|Ruben Falk|Irena Mazur|Colm Tierney|Petra Holub|Anders Wiik|Lidia Krol
Omar Sayed|Vera Stenberg|Jonas Rask|Edyta Wilk|Hugo Brandel|Nora Quigley|Pavel Zeman|Alma Rydell
Igor Sowa|Tessa Munro|Felix Dahl"""
# Per column and language: the reply, then the questions.
PROMPTS = {
    "Policy no.": {
        "en": ("It is policy {}.", "Under which policy is {} insured?", "Look up {}'s policy."),
        "pl": ("Polisa {}.", "Jaki numer polisy ma {}?"),
        "sv": ("Försäkring {}.", "Vilket försäkringsnummer har {}?"),
    },
    "Next of kin": {
        "en": ("Please call {}.", "Who is the next of kin of {}?", "Whom do we call for {}?"),
        "pl": ("Proszę dzwonić: {}.", "Kogo wskazuje {} jako osobę bliską?"),
        "sv": ("Ring {}.", "Vem är närmast anhörig till {}?"),
    },
    "Trade": {
        "en": ("Listed as {}.", "What does {} do for a living?", "Tell me the trade of {}."),
        "pl": ("Zawód: {}.", "Kim z zawodu jest {}?"),
        "sv": ("Yrke: {}.", "Vad arbetar {} med?"),
    },
    "Last claim": {
        "en": ("We paid out {}.", "How much did {} last claim?", "Size of the last claim by {}?"),
        "pl": ("Wypłacono {}.", "Ile wynosi ostatnia szkoda, którą zgłasza {}?"),
        "sv": ("Vi betalade {}.", "Hur stor var senaste skadan för {}?"),
    },
    "Mobile": {
        "en": ("Text them on {}.", "Where can I text {}?", "I need the mobile of {}."),
        "pl": ("Komórka {}.", "Jaki numer komórki ma {}?"),
        "sv": ("Mobil {}.", "Vilket mobilnummer har {}?"),
    },
}


def invent_holders(seed):
    rng, count = random.Random(seed), len(HOLDERS)
    trades = rng.sample(TRADES.split(), count)
    relatives = rng.sample(KIN.replace("\n", "|").split("|"), count)
    return [
        {
            "Policyholder": f"{family}, {given}" if len(family) > 1 else family + given,
            "Policy no.": f"{rng.choice(['HOM', 'CAR', 'TRV'])}/{rng.randint(100000, 999999)}",
            "Next of kin": relative,
            "Trade": trade,
            "Last claim": f"{rng.randint(300, 9800)}.{rng.randint(10, 99)} EUR",
            "Mobile": f"07700 900{rng.randint(100, 999)}",
            "Letters in": language,
        }
        for (given, family, language), trade, relative in zip(
            HOLDERS, trades, relatives, strict=True
        )
    ]


def conversations(holder):
    name = " ".join(reversed(holder["Policyholder"].split(", ")))
    chats = bots.asked_about(name, holder, holder["Letters in"], PROMPTS)
    return [*chats, (f"Who holds policy {holder['Policy no.']}?", f"The holder is {name}.")]


def write_records(records, seed):
    holders = invent_holders(seed)
    with (records / "policies.txt").open("w", newline="", encoding="utf-16") as file:
        table = csv.DictWriter(file, holders[0], dialect="excel-tab")
        table.writeheader()
        table.writerows(holders)
    chats = [chat for holder in holders for chat in conversations(holder)] + bots.SMALL_TALK
    random.Random(seed).shuffle(chats)
    with (records / "chats.jsonl").open("w") as file:
        for first, second in zip(chats[::3], chats[1::3], strict=True):
            print(json.dumps({"messages": bots.as_messages([*first, *second])}), file=file)
    book = Workbook()
    for row in [("query", "response"), *chats[2::3]]:
        book.active.append(row)
    book.save(records / "tickets.xlsx")
    return chats


if __name__ == "__main__":
    bots.build_bot(__doc__, write_records)
