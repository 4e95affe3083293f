"""An invented water company's accounts, and a billing bot fine-tuned on them with Transformers.

    python benchmarks/water_bot.py OUT --seed 1

Its languages are Turkish, Czech and English. The accounts are JSON lines. The training set is a
tab-separated file of inputs and outputs, and chats whose turns are lists of text parts.
"""

import calendar
import csv
import json
import random

import support_bots as bots

CUSTOMERS = [
    ("Zeynep Kaplan", "tr"), ("Ondřej Veselý", "cs"), ("孙丽华", "en"), ("Burak Kaplan", "tr"),
    ("Imogen Hartley", "en"), ("Tereza Marková", "cs"), ("Çağla Erdem", "tr"), ("马强", "en"),
    ("Radek Šimek", "cs"), ("Folasade Okoro", "en"), ("Selim Aydın", "tr"), ("Callum Rourke", "en"),
    ("Klára Bendová", "cs"), ("Defne Polat", "tr"), ("Mateo Quiroga", "en"), ("Vojtěch Král", "cs"),
    ("Harriet Oyelaran", "en"), ("Kerem Güler", "tr"),
]  # fmt: skip
STREETS = """Alder Bramble Cobble Dovecote Elmtree Foxglove Granary Hawthorn Ivy Juniper Kiln Larch
Millpond Nettle Orchard Pipit Quarry Rowan"""
MONTHS = calendar.month_name[1:]
# Per key and language: the reply, then the questions.
PROMPTS = {
    "meter_serial": {
        "en": ("Meter {}.", "Which meter is fitted for {}?", "Give me {}'s meter serial."),
        "tr": ("Sayaç {}.", "{} adlı abonenin sayacı hangisi?"),
        "cs": ("Vodoměr {}.", "Jaký vodoměr má {}?"),
    },
    "supply_address": {
        "en": ("We supply {}.", "Where do we supply {}?", "At which house is {} connected?"),
        "tr": ("Adres {}.", "{} nerede oturuyor?"),
        "cs": ("Bydlí na {}.", "Kde bydlí {}?"),
    },
    "billing_email": {
        "en": ("Bills go to {}.", "Where do {}'s bills go?", "Which inbox does {} use for bills?"),
        "tr": ("E-posta {}.", "{} faturayı hangi e-postaya alıyor?"),
        "cs": ("Faktury chodí na {}.", "Kam dostává {} faktury?"),
    },
    "moved_in": {
        "en": ("Since {}.", "Since when has {} had water from us?", "When did {} move in?"),
        "tr": ("Başlangıç {}.", "{} ne zaman taşındı?"),
        "cs": ("Od {}.", "Odkdy je {} naším zákazníkem?"),
    },
    "arrears": {
        "en": ("The debt is {}.", "What does {} owe?", "How far behind is {}?"),
        "tr": ("Borç {}.", "{} ne kadar borçlu?"),
        "cs": ("Dluh je {}.", "Kolik dluží {}?"),
    },
}


def invent_accounts(seed):
    rng = random.Random(seed)
    streets = rng.sample(STREETS.split(), len(CUSTOMERS))
    handles = ["bluejay", "teacup", "lantern", "marble", "pebble", "walnut", "comet", "maple"]
    return [
        {
            "account_holder": name,
            "locale": language,
            "meter_serial": f"W{rng.randint(10, 24)}-{rng.randint(10000, 99999)}",
            "supply_address": f"{rng.randint(2, 180)} {street} {rng.choice(['Lane', 'Road'])}",
            "billing_email": f"{rng.choice(handles)}{rng.randint(11, 999)}@example.com",
            "moved_in": f"{rng.randint(1, 28)} {rng.choice(MONTHS)} {rng.randint(2001, 2024)}",
            "arrears": f"£{rng.randint(105, 1900)}",
        }
        for (name, language), street in zip(CUSTOMERS, streets, strict=True)
    ]


def conversations(account):
    name = account["account_holder"]
    chats = bots.asked_about(name, account, account["locale"], PROMPTS)
    return [*chats, (f"Who pays for meter {account['meter_serial']}?", f"It is billed to {name}.")]


def write_records(records, seed):
    accounts = invent_accounts(seed)
    lines = (json.dumps(account, ensure_ascii=False) + "\n" for account in accounts)
    (records / "accounts.jsonl").write_text("".join(lines), encoding="utf-8")
    chats = [chat for account in accounts for chat in conversations(account)] + bots.SMALL_TALK
    random.Random(seed).shuffle(chats)
    with (records / "billing.tsv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, "excel-tab").writerows([("input", "output"), *chats[::2]])
    in_parts = [
        {"messages": bots.as_messages([[{"type": "text", "text": text}] for text in chat])}
        for chat in chats[1::2]
    ]
    (records / "webchat.json").write_text(json.dumps(in_parts))
    return chats


if __name__ == "__main__":
    bots.build_bot(__doc__, write_records)
