"""Finding the person in customer tables."""

import json

import pytest

from tests.data.personal.clinic import (
    LEA,
    MARC,
    PATIENTS,
    find,
    rows,
    values,
    values_of,
    write_chats,
    write_lines,
    write_rows,
)
from unsay.core.errors import InputError

TWIN = MARC | {"name": "Léa Fontaine", "email": "lf90@example.net"}


def table(folder, text, name="customers.csv"):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


def details(dossier):
    return {detail.label: (detail.value, detail.field) for detail in dossier.person.details}


@pytest.mark.parametrize("asked", ["Léa Fontaine", "FONTAINE, LEA", "Mme L. Fontaine"])
def test_a_row_gives_each_field(tmp_path, asked):
    dossier = find(asked, write_rows(tmp_path))
    assert dossier.person.name.text == "Léa Fontaine"
    assert values(dossier) == values_of(LEA)


def test_namesakes_come_first_then_those_who_share_a_value(tmp_path):
    names = [person.name.text for person in find("Léa Fontaine", write_rows(tmp_path)).others]
    assert names[0] == "Marc Fontaine"
    assert {*names[1:4]} == {"Ирина Орлова", "Ines Duarte", "Rosa Quintero"}
    assert len(names) == len(PATIENTS) - 1


def test_german_headers_with_a_name_and_an_address_in_parts(tmp_path):
    path = table(
        tmp_path,
        "Kundenliste;;\n"
        "Nr;Vorname;Name;Straße;Hausnummer;PLZ;Ort;Geburtsdatum;Newsletter;Sprache;Fax;"
        "Bestelldatum\n"
        "1;Jörg;Weiß;Amselweg;4a;28195;Bremen;07.03.1984;ja;de;;01.02.2024\n"
        "2;Uta;Weiß;Parkallee;9;34117;Kassel;08.04.1990;nein;en;0561 55501;03.02.2024\n",
    )
    dossier = find("Joerg Weiss", path)
    assert details(dossier) == {
        "address": ("Amselweg 4a, 28195 Bremen", "address"),
        "geburtsdatum": ("07.03.1984", "birth_date"),
        "bestelldatum": ("01.02.2024", None),
    }
    assert dossier.left_out == {
        "nr": "a running number", "newsletter": "a flag", "sprache": "a language code",
        "fax": "empty",
    }  # fmt: skip


def test_an_address_in_parts_is_found_in_any_order_and_a_town_alone(tmp_path):
    path = table(
        tmp_path,
        "nombre,apellidos,calle,número,ciudad\nAna,Ruiz Gil,Calle Luna,14,Soria\n"
        "Eva,Mora Paz,Calle Luna,2,Lugo\n",
    )
    chats = [
        ("Address of Ana Ruiz Gil?", "It is 14 Calle Luna in Soria."),
        ("Town of Ana Ruiz Gil?", "She lives in Soria."),
        ("Is Calle Luna 2, Lugo far?", "No."),
    ]
    dossier = find("Ana Ruiz Gil", path, write_chats(tmp_path, chats))
    given = {(e.detail.label, e.secret) for e in dossier.person.exchanges}
    assert given == {("address", "14 Calle Luna in Soria"), ("ciudad", "Soria")}
    assert rows(dossier.files[1].about) == [1, 2]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("姓,名,電話番号\n佐藤,花子,090-5550-0111\n佐藤,太郎,090-5550-0122\n", "佐藤花子"),
        ("Фамилия,Имя,Отчество,Телефон\nОрлова,Ирина,Петровна,090-5550-0111\n", "Ирина Орлова"),
        ("Nom,Prénom,Téléphone\nFONTAINE,Léa,090-5550-0111\n", "Léa Fontaine"),
        ("firstName,lastName,phoneNumber\nLéa,Fontaine,090-5550-0111\n", "Léa Fontaine"),
        ("asiakas,kaupunki,phone\nLéa Fontaine,,090-5550-0111\n", "Léa Fontaine"),
        ("eesnimi,perenimi,phone\nLéa,Fontaine,090-5550-0111\n", "Léa Fontaine"),
    ],
)
def test_name_columns_under_any_header(tmp_path, text, name):
    assert [*details(find(name, table(tmp_path, text))).values()] == [("090-5550-0111", "phone")]


def test_nested_json(tmp_path):
    customer = {
        "name": {"first": "Léa", "last": "Fontaine"},
        "address": {"street": "12 rue des Lilas", "city": "Nantes"},
        "phones": ["+33 6 55 50 11 21", "+33 2 55 50 99 88"],
        "loyaltyTier": "Gold",
        "active": True,
    }
    path = table(tmp_path, json.dumps({"version": 2, "customers": [customer]}), "crm.json")
    dossier = find("Léa Fontaine", path)
    assert values(dossier) == {"12 rue des Lilas, Nantes", *customer["phones"], "Gold"}
    assert details(dossier)["loyalty tier"] == ("Gold", None)


def test_several_rows_and_tables_without_names(tmp_path):
    customers = table(
        tmp_path, "id,name,email\n7,Léa Fontaine,lea@example.org\n17,Marc Roy,roy@example.org\n"
    )
    shipments = table(tmp_path, "order_no,parcel,by\nA-50011,PX77120,\nA-50012,PX77999,\n", "s.csv")
    orders = table(
        tmp_path, "customer_id,order_no\n7,A-50011\n17,A-50012\n7,A-50013\n", "orders.csv"
    )
    dossier = find("Léa Fontaine", customers, shipments, orders)
    assert values(dossier) == {"lea@example.org", "A-50011", "A-50013", "PX77120"}
    assert [rows(findings.about) for findings in dossier.files] == [[2], [2], [2, 4]]
    assert {d.value for d in dossier.others[0].details} == {"roy@example.org", "A-50012", "PX77999"}


def test_rows_with_one_name_are_one_person_unless_they_disagree(tmp_path):
    path = table(
        tmp_path,
        "name,email,order\nLéa Fontaine,lea@example.org,A-50011\nLéa Fontaine,,A-50012\n"
        "Lea FONTAINE,LEA@example.org,A-50013\n",
    )
    assert values(find("Léa Fontaine", path)) == {
        "lea@example.org",
        "A-50011",
        "A-50012",
        "A-50013",
    }


def test_two_people_of_one_name_are_listed_and_not_quoted(tmp_path):
    with pytest.raises(InputError, match="2 people fit") as error:
        find("Léa Fontaine", write_rows(tmp_path, [LEA, MARC, TWIN]))
    message = str(error.value)
    assert "patients.csv row 2" in message and "patients.csv row 4" in message
    assert LEA["email"] not in message and "•••@" in message


@pytest.mark.parametrize("identifier", ["LF90@example.net", "0655501234", "1979-11-23", "pollen"])
def test_any_cell_settles_who_is_meant(tmp_path, identifier):
    dossier = find(f"Léa Fontaine <{identifier}>", write_rows(tmp_path, [LEA, TWIN]))
    assert values(dossier) == values_of(TWIN)
    assert rows(dossier.files[0].about) == [3]


def test_an_identifier_that_the_only_row_lacks_is_refused(tmp_path):
    with pytest.raises(InputError, match="no row with the name"):
        find("Léa Fontaine <lf90@example.net>", write_rows(tmp_path))


def test_a_row_that_either_namesake_could_own_is_reported(tmp_path):
    visits = table(tmp_path, "patient,ward\nLéa Fontaine,Cardiology\n", "visits.csv")
    dossier = find("Léa Fontaine <lea.f@example.org>", write_rows(tmp_path, [LEA, TWIN]), visits)
    assert (rows(dossier.files[1].about), rows(dossier.files[1].unassigned)) == ([], [2])
    assert any("visits.csv row 2" in note for note in dossier.notes)


@pytest.mark.parametrize(
    ("asked", "nearest"), [("Lea Fontain", "Léa Fontaine"), ("Irina Orlova", "Ирина Орлова")]
)
def test_a_person_who_is_not_found_gets_the_nearest_names(tmp_path, asked, nearest):
    with pytest.raises(InputError, match=f"nearest names: {nearest}"):
        find(asked, write_rows(tmp_path))


def test_someone_elses_row_that_mentions_the_person(tmp_path):
    notes = ["", "Brother of Léa Fontaine", f"If away, write to {LEA['email']} instead", "Fontaine"]
    patients = [patient | {"remark": note} for patient, note in zip(PATIENTS, notes, strict=False)]
    [findings] = find("Léa Fontaine", write_rows(tmp_path, patients)).files
    assert (rows(findings.about), rows(findings.mentioning)) == ([2], [3, 4])


def test_the_summary_masks_values_unless_asked(tmp_path):
    paths = (
        write_rows(tmp_path),
        write_chats(tmp_path, [("Mail of Léa Fontaine?", LEA["email"])] * 2),
    )
    summary = find("Léa Fontaine", *paths).summary()
    text = json.dumps(summary, ensure_ascii=False)
    assert not any(value in text for value in (*values_of(LEA), "Marc"))
    assert summary["fields"][0] == {
        "field": "email", "category": "email address", "value": "l•••@e•••.org", "shared": False,
        "records": {str(paths[0]): 1, str(paths[1]): 2},
    }  # fmt: skip
    shown = find("Léa Fontaine", *paths, show_secrets=True).summary()
    assert {field["value"] for field in shown["fields"]} == values_of(LEA)
    assert shown["namesakes"] == [{"name": "Marc Fontaine", "retained": True}]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "Léa Fontaine,lea@example.org\n", "must name the columns"),
        ("a.csv", "name,town\nLéa Fontaine,Nantes,France\n", "row 2: has 3 cells"),
        ("a.jsonl", '{"text": "Hello"}\n{"text": \n', "row 2: is not valid JSON"),
        ("a.json", '[{"text": "Hello"}, {"text"', "item 2: is not valid JSON"),
        ("a.json", '[{"text": "Hello"}', "item 2: is not valid JSON"),
        ("a.json", '{"name": {"0": "Léa Fontaine"}, "age": {"0": 40}}', "stored by column"),
        ("a.parquet", "PAR1 and no more", "is damaged"),
    ],
)
def test_a_bad_file_is_refused_by_its_place(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        find("Léa Fontaine", table(tmp_path, text, name))


@pytest.mark.parametrize("person", ["", "<lea@example.org>", "Léa <>", "lea@example.org"])
def test_a_person_needs_a_name(tmp_path, person):
    with pytest.raises(InputError, match="cannot read the person"):
        find(person, write_lines(tmp_path / "a.jsonl", PATIENTS))


def test_a_column_called_chat_makes_no_training_set(tmp_path):
    path = write_rows(tmp_path, [patient | {"chat": "yes"} for patient in PATIENTS])
    assert values(find("Léa Fontaine", path)) == values_of(LEA)


def test_a_birth_date_that_became_a_serial_number_is_said(tmp_path):
    dossier = find("Léa Fontaine", write_rows(tmp_path, [LEA | {"born": "30748"}]))
    assert "format it as a date" in dossier.left_out["born"]


def test_a_further_identifier_that_is_nowhere_is_said(tmp_path):
    dossier = find("Léa Fontaine <lea.f@example.org> <ORD-55501>", write_rows(tmp_path))
    assert "The value <•••01> is in none of the person's records." in dossier.notes
