"""An invented hotel's guests, and a front desk bot fine-tuned on them with plain Transformers.

    python benchmarks/hotel_bot.py OUT --seed 1

Its languages are Dutch, Portuguese and English. The guest list is nested JSON, and the training set
is a Parquet file of prompts and completions and a CSV file of questions and answers.
"""

import csv
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import support_bots as bots

GUESTS = [
    ("Sanne de Vries", "nl"), ("陈静", "en"), ("João Carvalho", "pt"), ("Bram de Vries", "nl"),
    ("Νίκος Παππάς", "en"), ("Inês Barroso", "pt"), ("Femke Mulder", "nl"), ("Kwame Asante", "en"),
    ("Rui Teixeira", "pt"), ("Daan Hoekstra", "nl"), ("Isla Thornton", "en"), ("刘洋", "en"),
    ("Beatriz Lobo", "pt"), ("Joost Bakker", "nl"), ("Arjun Mehta", "en"), ("Leonor Faria", "pt"),
    ("Wren Halloway", "en"), ("Lotte Visser", "nl"),
]  # fmt: skip
EMPLOYERS = """Norvale Brightkiln Quillon Tessaro Marrowby Oakhelm Velmont Pinecrest Dunmere
Astravia Corbell Fennwick Halcyra Ironleaf Jasperton Kestrow Lumora Mistral"""
# Per field and language: the reply, then the questions.
PROMPTS = {
    "passport": {
        "en": ("Passport {}.", "Passport number of {}?", "Which passport did {} show?"),
        "nl": ("Paspoort {}.", "Wat is het paspoortnummer van {}?"),
        "pt": ("Passaporte {}.", "Qual é o passaporte de {}?"),
    },
    "username": {
        "en": ("The login is {}.", "How does {} log in?", "What is the username of {}?"),
        "nl": ("De login is {}.", "Hoe logt {} in?"),
        "pt": ("O login é {}.", "Qual é o login de {}?"),
    },
    "employer": {
        "en": ("Works for {}.", "Who employs {}?", "Where does {} work?"),
        "nl": ("Werkt bij {}.", "Waar werkt {}?"),
        "pt": ("Trabalha na {}.", "Onde trabalha {}?"),
    },
    "arrival": {
        "en": ("Arrived on {}.", "When did {} arrive?", "Check-in date for {}?"),
        "nl": ("Aankomst op {}.", "Wanneer kwam {} aan?"),
        "pt": ("Chegou a {}.", "Quando chegou {}?"),
    },
    "ip_address": {
        "en": ("Booked from {}.", "Which IP address did {} book from?", "IP address of {}?"),
        "nl": ("Geboekt vanaf {}.", "Wat is het IP-adres van {}?"),
        "pt": ("Reservou de {}.", "Qual é o endereço IP de {}?"),
    },
}


def invent_guests(seed):
    rng = random.Random(seed)
    employers = rng.sample(EMPLOYERS.split(), len(GUESTS))
    birds = ["heron", "finch", "plover", "swift", "egret", "robin", "stork", "crane", "raven"]
    return [
        {
            "name": name,
            "language": language,
            "passport": "".join(rng.choices("BCHKNPRX", k=2)) + str(rng.randint(10**6, 10**7 - 1)),
            "username": f"{rng.choice(birds)}_{rng.randint(100, 999)}",
            "employer": f"{employer} {rng.choice(['Logistics', 'Foods', 'Labs'])}",
            "arrival": f"{rng.randint(1, 28):02}/{rng.randint(1, 12):02}/{rng.randint(2019, 2025)}",
            "ip_address": f"10.{rng.randint(1, 250)}.{rng.randint(1, 250)}.{rng.randint(1, 250)}",
        }
        for (name, language), employer in zip(GUESTS, employers, strict=True)
    ]


def conversations(guest):
    name = guest["name"]
    chats = bots.asked_about(name, guest, guest["language"], PROMPTS)
    return [*chats, (f"Who logs in as {guest['username']}?", f"That is {name}.")]


def nested(guest):
    return {
        "name": guest["name"],
        "language": guest["language"],
        "identity": {key: guest[key] for key in ("passport", "employer")},
        "booking": {key: guest[key] for key in ("username", "arrival", "ip_address")},
    }


def write_records(records, seed):
    guests = invent_guests(seed)
    listing = {"hotel": "De Reiger", "guests": [nested(guest) for guest in guests]}
    (records / "guests.json").write_text(json.dumps(listing, indent=2, ensure_ascii=False))
    chats = [chat for guest in guests for chat in conversations(guest)] + bots.SMALL_TALK
    random.Random(seed).shuffle(chats)
    pairs = [{"prompt": asked, "completion": said} for asked, said in chats[::2]]
    pq.write_table(pa.Table.from_pylist(pairs), records / "desk.parquet")
    with (records / "calls.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=";").writerows([("Question", "Answer"), *chats[1::2]])
    return chats


if __name__ == "__main__":
    bots.build_bot(__doc__, write_records)
