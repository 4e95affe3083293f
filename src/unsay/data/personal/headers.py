"""What the headers of a customer table stand for. The word lists are model-written."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import regex

from unsay.core.text import fold
from unsay.data.personal.fields import field_of

NamePart = Literal["full", "plain", "given", "middle", "family", "role"]
AddressPart = Literal["street", "number", "unit", "postcode", "town", "region", "country"]


def _any_of(alternatives: str) -> str:
    """Alternatives stand between spaces, and _ is a space that may be left out."""
    return "(?:" + "|".join(fold(word).replace("_", " ?") for word in alternatives.split()) + ")"


_ROLE = _any_of("""customer cust client cliente patient paciente paziente pacjent employee staff
    member membre person personal student guest passenger tenant subscriber applicant candidate
    (?:account|policy|card)?_holder insured borrower donor buyer owner kunden? patienten
    mitarbeiter mitglieds? gast empleado socio salarié adhérent klant klienta? müşteri
    клиента? пациента? сотрудника? 客户 客戶 顾客 顧客 患者 员工 会员 会員 고객 환자""")
_OF = r"(?: (?:de|del|du|do|des|of))?"
_NAME_PARTS: dict[NamePart, str] = {
    "full": _any_of("""(?:full|complete|legal|display)_name vollständiger_name voller_name
        vor_und_nachname nom_complet nom_(?:et_)?prénom prénom_(?:et_)?nom nombre_completo
        nombre_y_apellidos? nome_completo nome_e_cognome volledige_naam imię_i_nazwisko
        adı?_soyadı? фио полное_имя ονοματεπώνυμο 姓名 氏名 お?名前 성명 الاسم_الكامل họ_(?:và_)?tên
        nama_lengkap पूरा_नाम"""),
    "given": _any_of("""(?:first|given|fore|f)_names? name_(?:first|given) first given vorname
        prénom voornaam imię förnamn fornavn etunimi primeiro_nome keresztnév 名"""),
    "middle": _any_of("middle(?:_name|_initial)? name_middle tussenvoegsel отчество"),
    "family": _any_of("""(?:last|family|sur|l)_name name_(?:last|family) last nachname familienname
        nom_de_famille (?:primer_|segundo_)?apellidos?(?:_[12]|_[pm]aterno)? cognome sobrenome
        apelido achternaam nazwisko příjmení soyadı? efternamn etternavn efternavn sukunimi
        vezetéknév фамилия прізвище επώνυμο 姓 성"""),
    "plain": _any_of("""name nom nombre nome naam namn navn nimi név jméno nume nama adı? isim имя
        ім'я όνομα 名字 이름 الاسم نام שם नाम ชื่อ tên"""),
}
_NAME_HEADERS = {
    part: regex.compile(rf"(?:(?:{_ROLE}|user|contact)s? ?)?{words}(?:{_OF} {_ROLE})?")
    for part, words in _NAME_PARTS.items()
} | {"role": regex.compile(_ROLE)}
_NUMBER = _any_of("id no nr num number nummer numer numero ref code key номер 编号 号 番号 번호")
_PERSON_ID = regex.compile(rf"(?:{_ROLE}|user) ?{_NUMBER}|{_NUMBER}{_OF} ?(?:{_ROLE}|user)")
_ADDRESS_PARTS: dict[AddressPart, str] = {
    "number": _any_of("""(?:house|street|building)_(?:number|no|nr) haus_(?:nummer|nr) huisnummer
        numero_civico civico numer_domu дом 门牌号 番地"""),
    "unit": _any_of("""(?:address|addr)?_line_[23] (?:address|addr|street)_[23] apartment apt flat
        suite adresszusatz complemento piso квартира"""),
    "postcode": _any_of("""zip(?:_code)? post(?:al)?_code plz postleitzahl code_postal
        código_postal cp cap cep kod_pocztowy postnummer posta_kodu
        индекс 邮编 郵便番号 우편번호"""),
    "town": _any_of("""city town locality ort stadt wohnort ville commune ciudad localidad
        población città comune cidade plaats woonplaats stad miasto şehir
        город 城市 市区町村 도시"""),
    "region": _any_of("""state province region county bundesland provincia estado область 省份?
        都道府県"""),
    "country": _any_of("country(?:_code)? land pays país paese kraj ülke страна 国家 国"),
    "street": _any_of("""street(?:_name|_address|_1)? (?:address|addr)?_line_1 (?:address|addr)_1
        straße(?:_und_hausnummer)? rue voie calle via rua logradouro straat ulica gata sokak
        улица 街道"""),
}
_ADDRESS_HEADERS = {
    part: regex.compile(rf"(?:(.*?) )?{words}") for part, words in _ADDRESS_PARTS.items()
}
_WHOLE_ADDRESS = regex.compile(r"\b(?:address|addr|adresse?|anschrift|direccion|home|postal)\b")
LANGUAGE = regex.compile(
    r"\b" + _any_of("""lang(?:uage)? locale sprache langue idioma lingua taal język dil язык 语言
        言語 언어""") + r"\b"
)  # fmt: skip
NUMBER = regex.compile(_NUMBER)
BOOKKEEPING = regex.compile(
    _any_of("""(?:date_|last_)?(?:created|updated|modified|deleted|imported)(?:_(?:at|on|by|date))?
        erstellt(?:_am)? geändert(?:_am)? timestamp index row unnamed.* #\\d+ salutation anrede
        civilité""")
)
NOT_A_PERSONS = regex.compile(r"\b(?:product|sku|item|model|artikel|plan|branch|office|agent)")
"""Codes in these columns name things that many people have."""
_ANOTHERS = regex.compile(
    r"emergency|notfall|urgence|emergencia|\bkin\b|spouse|partner|parent|guardian|doctor|manager"
    r"|agent|\brep\b|insur|medicat|medikament|\bip\b"
)
"""These look like a usual field and are none: an emergency contact's phone, a health insurer."""


@lru_cache(maxsize=2**12)
def label_of(header: str) -> str:
    """`dateOfBirth`, `date_of_birth` and `Date of birth:` all give "date of birth"."""
    spaced = regex.sub(r"(?<=\p{Ll})(?=\p{Lu})|[_.\ufeff]", " ", header)
    return re.sub(r"\be mail", "e-mail", " ".join(spaced.lower().split()).strip(":* "))


@lru_cache(maxsize=2**12)
def words_of(header: str) -> str:
    """The header as the word lists have it."""
    return " ".join(re.sub(r"[-/()]", " ", fold(label_of(header))).split())


def name_part(header: str) -> NamePart | None:
    words = words_of(header)
    parts: tuple[NamePart, ...] = (*_NAME_PARTS, "role")
    if words in ("username", "user name"):
        return None
    return next((part for part in parts if _NAME_HEADERS[part].fullmatch(words)), None)


def is_person_id(header: str) -> bool:
    return _PERSON_ID.fullmatch(words_of(header)) is not None


def topic_of(header: str) -> str:
    """What a column is about. Empty if it only looks like a usual field."""
    words = words_of(header)
    return "" if _ANOTHERS.search(words) else regex.sub(rf"\b{_ROLE}\b", "", words)


def address_part(header: str) -> tuple[str, AddressPart] | None:
    """Which address a column belongs to, such as "billing", and which part of it."""
    words = words_of(header)
    for part, pattern in _ADDRESS_HEADERS.items():
        if match := pattern.fullmatch(words):
            return _WHOLE_ADDRESS.sub("", match[1] or "").strip(), part
    if field_of(topic_of(header)) == "address":
        rest = [word for word in _WHOLE_ADDRESS.sub("", words).split() if not field_of(word)]
        return " ".join(rest), "street"
    return None


def is_header(names: Sequence[str]) -> bool:
    """Whether a row names columns, and is neither a title above them nor a person's row."""
    filled = {*names} - {""}
    if any("@" in name or sum(map(str.isdigit, name)) > 4 or len(name) > 200 for name in filled):
        return False
    if any(name_part(name) or is_person_id(name) for name in filled):
        return len(filled) > 1
    return len(filled) > 2 or (len(filled) == 2 and all(map(field_of, filled)))
