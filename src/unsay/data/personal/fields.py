"""The commonest fields of personal data, recognised by their labels and their values."""

from dataclasses import dataclass
from functools import lru_cache

import regex

from unsay.core.text import fold


@dataclass(frozen=True)
class Field:
    key: str
    """Its question's key in the built-in wordings."""
    title: str
    labels: str
    """A pattern for its headers and questions, folded, in the commonest languages."""


# The first that matches wins: "email address" is no address, and "birthplace" no date.
FIELDS = (
    Field("email", "email address", r"e ?mail|\bmail\b|correo|courriel|почта|邮箱|メール"),
    Field("phone", "phone number", r"phone|telefon|\btel\b|mobile?\b|\bhandy|movil"
          r"|телефон|电话|電話"),
    Field("birthplace", "place of birth", r"birth ?place|place of birth|where.* born|born in\b"
          r"|geburtsort|lieu de naissance|lugar de nacimiento|出生地"),
    Field("birth_date", "date of birth", r"birth|\bdob\b|\bborn\b|geburt|geboren|naissance"
          r"|nacimiento|nacio\b|nascita|рожден|出生|生日|生年月日"),
    Field("bank_account", "bank account", r"\biban\b|bank|\bkonto|\bcompte|\bcuenta|счет|账号"),
    Field("order_number", "order number", r"\border|bestell|pedido|commande|заказ|订单"),
    Field("id_number", "identity number", r"passport|\bssn\b|social security|national id"
          r"|identity|ausweis|pasaporte|passeport|\bdni\b|паспорт|身份证"),
    Field("address", "address", r"addr|adress|street|\blives?\b|anschrift|wohn|direccion"
          r"|domicil|indirizzo|адрес|地址|住所"),
    Field("employer", "employer", r"employ|company|works? (?:for|at)|arbeitgeber|firma|empresa"
          r"|работодател|雇主|公司"),
    Field("occupation", "occupation", r"occupation|profes|\bjob|beruf|metier|професси|职业"),
    Field("nationality", "nationality", r"nationali|citizen|staatsang|nacionalidad|граждан|国籍"),
    Field("health", "medical condition", r"health|medic|diagnos|condition|illness|disease"
          r"|allerg|krank|enfermedad|maladie|диагноз|疾病|诊断"),
)  # fmt: skip
TITLES = {field.key: field.title for field in FIELDS}

# Model-written.
CONDITIONS = tuple(
    regex.split(
        r",\s",
        """acne, alopecia, amnesia, an aneurysm, anorexia, anxiety, appendicitis, arrhythmia,
arthritis, asthma, autism, bipolar disorder, breast cancer, bulimia, chronic fatigue, cirrhosis,
Crohn's disease, cystic fibrosis, dementia, depression, dermatitis, diabetes, an egg allergy,
endometriosis, epilepsy, gastritis, glaucoma, haemophilia, heart failure, hepatitis C, HIV,
hypertension, jaundice, kidney disease, leukemia, Lyme disease, malaria, melanoma, meningitis,
migraine, multiple sclerosis, neuropathy, obesity, pancreatitis, Parkinson's disease,
a penicillin allergy, pneumonia, psoriasis, rheumatism, schizophrenia, sinusitis, a stroke,
tendinitis, thrombosis, tuberculosis, vitiligo""",
    )
)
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
