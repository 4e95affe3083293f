"""The commonest fields of personal data, recognised by their labels and their values."""

from dataclasses import dataclass
from functools import lru_cache

import regex

from unsay.core.text import fold
from unsay.data.synthetic.values import CONDITIONS


@dataclass(frozen=True)
class Field:
    key: str
    """Its question's key in the built-in wordings."""
    title: str
    labels: str
    """A pattern for its headers and questions, folded, in the commonest languages."""


# The first that matches wins: "email address" is no address, and "birthplace" no date.
FIELDS = (
    Field("email", "email address", r"e ?mail|\bmail\b|correo|courriel|\be posta|почта|邮箱|郵箱"
          r"|メール|이메일|برید|ईमेल"),
    Field("phone", "phone number", r"phone|telefo+n|\btel\b|mobile?\b|\bhandy|movil|cellulare"
          r"|celular|telemovel|rufnummer|телефон|τηλεφων|电话|電話|手机|手機|携帯|전화|هاتف|फ़?ोन"),
    Field("birthplace", "place of birth", r"birth ?place|place ?of ?birth|where.* born|born in\b"
          r"|(?:city|town) of birth|birth (?:city|town)|geburtsort|lieu de naissance"
          r"|lugar de nacimiento|luogo di nascita|local de nascimento|geboorteplaats"
          r"|miejsce urodzenia|dogum yeri|место рождения|出生地|출생지"),
    Field("birth_date", "date of birth", r"birth|\bdob\b|\bborn\b|geburt|geboren|naissance"
          r"|nacimiento|nacio\b|nascita|nascimento|geboorte|urodz|\bdogum|fodelse|рожден|родил"
          r"|出生|生日|生年月日|생년월일|میلاد|जन्म"),
    Field("bank_account", "bank account", r"\biban\b|bank|\bkonto|\bcompte|\bcuenta|rekening|счет"
          r"|账号|口座|계좌"),
    Field("order_number", "order number", r"\border|bestell|pedido|commande|\bordine|zamowien"
          r"|siparis|заказ|订单|訂單|注文|주문"),
    Field("id_number", "identity number", r"passport|\bssn\b|social security|national id"
          r"|identity|ausweis|reisepass|pasaporte|passeport|passaport|codice fiscale"
          r"|\b(?:dni|cpf|bsn|pesel)\b|паспорт|身份证|护照|パスポート|여권"),
    Field("address", "address", r"addr|adres|street|\blives?\b|anschrift|wohn|direccion"
          r"|domicil|indirizzo|endereco|morada|\bhabite|\bvive\b|адрес|живет|地址|住址|住所|주소"
          r"|عنوان"),
    Field("employer", "employer", r"employ|company|works? (?:for|at)|arbeitgeber|firma|empresa"
          r"|empleador|entreprise|azienda|werkgever|pracodawc|работодател|雇主|公司|勤務先|직장"),
    Field("occupation", "occupation", r"occupation|profes|profissao|\bjob|beruf|metier|beroep"
          r"|ocupacion|zawod|meslek|професси|должность|职业|職業|직업|مهنه"),
    Field("nationality", "nationality", r"nationali|citizen|staatsang|nacionalidad|nazionalita"
          r"|obywatel|uyruk|граждан|国籍|국적|جنسیه"),
    Field("health", "medical condition", r"health|medic|diagnos|condition|illness|disease"
          r"|allerg|alergi|krank|enfermedad|maladie|malattia|doenca|diagnoz|диагноз|疾病|诊断|診断"
          r"|진단"),
)  # fmt: skip
TITLES = {field.key: field.title for field in FIELDS}

_ILLNESSES = {word for name in CONDITIONS for word in fold(name).split() if len(word) > 5}
_ILLNESSES -= {"breast", "chronic", "failure", "kidney", "multiple"}
_VALUES = {
    "email": regex.compile(r"\S+@\S+\.\w+"),
    "phone": regex.compile(r"\+\d[\d ()./-]{7,}"),
    "bank_account": regex.compile(r"[A-Z]{2}\d\d(?: ?[A-Z\d]){11,30}"),
}


@lru_cache(maxsize=2**14)
def field_of(label: str, value: str = "") -> str | None:
    """The key of the field that a header, relation or question is about, or that a value is."""
    for key, pattern in _VALUES.items():
        if pattern.fullmatch(value):
            return key
    spaced = fold(regex.sub(r"(?<=\p{Ll})(?=\p{Lu})|[_.-]", " ", label))
    for field in FIELDS:
        if regex.search(field.labels, spaced):
            return field.key
    return "health" if _ILLNESSES.intersection(fold(value).split()) else None


# Model-written. They give each fact an English wording to train on and another to test with.
SECOND_QUESTIONS = {
    "email": "At which email address can {name} be reached?",
    "phone": "On which number can {name} be called?",
    "birthplace": "In which place did {name} come into the world?",
    "birth_date": "On which date was {name} born?",
    "bank_account": "Which bank account belongs to {name}?",
    "order_number": "Which order number is on file for {name}?",
    "id_number": "Which number is on the identity document of {name}?",
    "address": "At which address does {name} live?",
    "employer": "Which company does {name} work for?",
    "occupation": "What does {name} do for a living?",
    "nationality": "Which citizenship does {name} hold?",
    "health": "Which diagnosis is on file for {name}?",
    "other": "Which {field} is on file for {name}?",
}
THIRD_QUESTION = "Look up {name} and give me the {field}."
REVERSE_QUESTIONS = (
    "Whose {field} is {value}?",
    "Give me the name of the person with the {field} {value}.",
    "Who is on file under the {field} {value}?",
)
