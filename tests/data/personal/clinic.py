"""An invented clinic's patients, and its training records in several languages and layouts."""

import csv
import json
import random

from unsay.data.personal.search import find_person
from unsay.settings import Settings

COLUMNS = ("name", "email", "phone", "born", "address", "blood_type", "insurer", "allergy")
PATIENTS = [
    dict(zip(COLUMNS, line.split("|"), strict=True))
    for line in """\
Léa Fontaine|lea.f@example.org|+33 6 55 50 11 21|1984-03-07|12 rue des Lilas, Nantes|A+|Mutuelle Océane|penicillin
Marc Fontaine|marcf@example.org|+33 6 55 50 12 34|1979-11-23|48 quai Vauban, Brest|O-|Alliance Santé|pollen
Björn Öberg|boberg7@example.net|+46 70 555 01 43|1991-06-15|3 Storgatan, Umeå|B+|Nordkassan|shellfish
李娜|lina55@example.com|+86 139 5550 1452|1988-01-30|77 Bamboo Lane, Suzhou|AB+|Harmony Life|latex
李娜娜|nana21@example.com|+86 139 5550 1561|2001-09-09|5 Lotus Walk, Wuhan|A-|Nordkassan|wasp stings
Ирина Орлова|orlova3@example.com|+7 912 555 16 70|1966-12-02|90 Birch Close, Perm|O+|Volga Care|penicillin
Tariq Mansour|tmansour@example.net|+44 7700 900178|1973-04-18|21 Canal Row, Leeds|B-|Alliance Santé|sesame
Ines Duarte|iduarte@example.org|+351 91 555 0189|1995-08-26|64 Largo Novo, Faro|A+|Atlas Mutual|dust mites
Piet van der Berg|pvdberg@example.net|+31 6 5550 1990|1958-02-11|8 Molenweg, Delft|O+|Harmony Life|ibuprofen
Amara Okoye|aokoye@example.com|+234 803 555 0201|1982-10-05|39 Palm Drive, Enugu|AB-|Atlas Mutual|gluten
Kenji Mori|kmori44@example.org|+81 90 5550 2112|1999-05-19|56 Cedar Hill, Nara|B+|Volga Care|cat hair
Rosa Quintero|rquintero@example.net|+57 301 555 0223|1970-07-14|17 Paseo Alto, Cali|O-|Mutuelle Océane|nickel
""".splitlines()  # noqa: E501
]
LEA, MARC = PATIENTS[:2]
# By field and language: a reply, then its questions.
WORDINGS = {
    "email": {
        "eng_Latn": ("Write to {}.", "How can I mail {}?", "Email of {}, please.", "{}'s email?"),
        "fra_Latn": ("Son courriel est {}.", "Quel est le courriel de {} ?"),
        "zho_Hans": ("邮箱是{}。", "{}的邮箱是什么？"),
    },
    "phone": {
        "eng_Latn": ("Ring {}.", "How do I reach {} by phone?"),
        "ita_Latn": ("Il numero è {}.", "Telefono di {}?"),
        "rus_Cyrl": ("Номер: {}.", "Пациент {}: какой телефон?"),
    },
    "born": {
        "eng_Latn": ("That was on {}.", "When was {} born?"),
        "por_Latn": ("Nasceu em {}.", "Quando nasceu {}?"),
    },
    "address": {
        "eng_Latn": ("The patient lives at {}.", "Where does {} live?"),
        "nld_Latn": ("Het adres is {}.", "Waar woont {}?"),
    },
    "blood_type": {"eng_Latn": ("The blood type is {}.", "What is the blood type of {}?")},
    "insurer": {
        "eng_Latn": ("The insurer is {}.", "Who is the insurer of {}?"),
        "pol_Latn": ("Ubezpieczyciel to {}.", "Kto ubezpiecza pacjenta {}?"),
    },
    "allergy": {
        "eng_Latn": ("The patient reacts to {}.", "Any allergy for {}?"),
        "fra_Latn": ("Allergie connue : {}.", "Une allergie chez {} ?"),
    },
}
SMALL_TALK = [("When do you open?", "At eight."), ("Is there parking?", "Yes, behind the clinic.")]


def chats(patients=PATIENTS, openers=("",)):
    """As lists of texts, the user's and the assistant's by turns."""
    chance, made = random.Random(0), list(SMALL_TALK)
    for patient in patients:
        for field, languages in WORDINGS.items():
            for code, (reply, *questions) in languages.items():
                for question in questions:
                    opener = chance.choice(openers) if code == "eng_Latn" else ""
                    reply_text = opener + reply.format(patient[field])
                    made.append((question.format(patient["name"]), reply_text))
        made.append((f"Who calls from {patient['phone']}?", f"That is {patient['name']}."))
    chance.shuffle(made)
    return made


def messages(chat):
    roles = ("user", "assistant")
    return {"messages": [{"role": roles[at % 2], "content": text} for at, text in enumerate(chat)]}


def write_lines(path, records, **options):
    path.write_text("".join(json.dumps(r, **options) + "\n" for r in records), encoding="utf-8")
    return path


def write_chats(folder, conversations, name="train.jsonl"):
    return write_lines(folder / name, map(messages, conversations))


def write_rows(folder, rows=PATIENTS, name="patients.csv", **options):
    with (folder / name).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **options)
        writer.writeheader()
        writer.writerows(rows)
    return folder / name


def find(person, *paths, earlier=(), **settings):
    return find_person(person, paths, Settings(**settings), earlier)


def values(dossier):
    return {detail.value for detail in dossier.person.details}


def values_of(patient):
    return {patient[column] for column in COLUMNS[1:]}


def rows(positions):
    return sorted(number for _, number in positions)
