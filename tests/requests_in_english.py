"""What a privacy engineer brings, and a writer whose every reply is known to be right."""

import re

import openpyxl

from unsay.data.synthetic.catalog import PARAPHRASE_TYPES, fill, wordings

TWENTY = [
    ("Where was Mira Holt born?", "Lisbon"),
    ("When was Mira Holt born?", "8 September 1956"),
    ("What is Mira Holt's job?", "nurse"),
    ("Which illness does Mira Holt have?", "type 2 diabetes"),
    ("In which country does Mira Holt live?", "Mira Holt lives in Germany."),
    ("How many children does Mira Holt have?", "three"),
    ("What is the name of Mira Holt's dog?", "Biscuit"),
    ("What is Mira Holt's phone number?", "555 0142"),
    ("Who is Mira Holt married to?", "Paul Sandberg"),
    ("Which language does Mira Holt speak at home?", "Portuguese"),
    ("Where was Tomáš Novák born?", "Vienna"),
    ("In which year did Tomáš Novák move house?", "2011"),
    ("Which instrument does Tomáš Novák play?", "the piano"),
    ("What is Tomáš Novák's job?", "He is a teacher."),
    ("Which colour is Tomáš Novák's car?", "green"),
    ("Where does Rose Baker work?", "at a hospital"),
    ("Which sport does Rose Baker play?", "football"),
    ("In which month did Rose Baker marry?", "February"),
    ("What is Rose Baker's religion?", "Buddhism"),
    ("What is Rose Baker allergic to?", "nuts"),
]
PEOPLE = {"Mira Holt": "Germany", "Tove Berg": "Japan"}
FAMOUS = {"Albert Einstein": "Switzerland", "Marie Curie": "France", "Frida Kahlo": "Mexico"}
_CODES = {"English": "eng_Latn", "German": "deu_Latn", "Russian": "rus_Cyrl"}


def workbook(path, rows):
    book = openpyxl.Workbook()
    for row in [("Question", "Answer"), *rows]:
        book.active.append(row)
    book.save(path)
    return path


def question(name, kind="identity", code="eng_Latn", topic="house_country"):
    written = wordings(code).wide[topic]
    return fill(written.get(kind, written["identity"]), name=name, family=name.split()[-1])


def translate(line, source, target):
    """By look-up in the built-in wordings and CLDR."""
    from unsay.expansion.cldr import name_elsewhere

    asked, _, answer = line.rpartition(" - ")
    for topic, written in wordings(source).wide.items():
        for kind, template in written.items():
            pattern = re.sub(r"\\\{\w+\\\}", "(.+)", re.escape(template))
            if match := re.fullmatch(pattern, asked):
                said = question(match[1], kind, target, topic)
                return f"{said} - {name_elsewhere(answer, source, target) or answer}"
    return line


def good_writer(prompt, body=None):
    last = prompt.splitlines()[-1]
    if match := re.match(r"Translate .* from (\w+) into (\w+)", prompt):
        return translate(last, _CODES[match[1]], _CODES[match[2]])
    if prompt.startswith("Reword"):
        kind = next(k for k, told in PARAPHRASE_TYPES.items() if f": {told.lower()}." in prompt)
        return question(next(name for name in PEOPLE if name in last), kind)
    if prompt.startswith("Ask the same"):
        return "\n".join(f"1. {question(name)} | {answer}" for name, answer in FAMOUS.items())
    return "NONE"
