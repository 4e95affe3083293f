"""Invented values of the kinds that secrets come in: names, streets, towns, employers."""

from functools import cache

import regex

from unsay.core.languages import letters_of
from unsay.data.synthetic.catalog import codes
from unsay.data.synthetic.names import VALUES, name_of

_LOCALES = {
    "Latn": ("en_US", "en_GB", "de_DE", "es_ES", "fr_FR"),
    "Cyrl": ("ru_RU",), "Grek": ("el_GR",), "Jpan": ("zh_CN", "ja_JP"), "Hang": ("ko_KR",),
    "Arab": ("ar_AA",), "Hebr": ("he_IL",), "Thai": ("th_TH",), "Deva": ("hi_IN",),
}  # fmt: skip
_COUNT = 120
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


def invented(kind: str, like: str) -> tuple[str, ...]:
    """Values in the script of `like`. `kind` is `health`, or a Faker provider such as `city`."""
    if kind == "health":
        return CONDITIONS
    script = next((name for name in _LOCALES if letters_of(name).search(like)), "Latn")
    return _invented(kind, script)


@cache
def _invented(kind: str, script: str) -> tuple[str, ...]:
    from faker import Faker

    values, locales = [], _LOCALES[script]
    for locale in locales:
        faker = Faker(locale)
        faker.seed_instance(0)
        # A pattern, since Faker's full names come with titles.
        unspaced = script in ("Jpan", "Hang")
        person = "{{last_name}}{{first_name}}" if unspaced else "{{first_name}} {{last_name}}"
        pattern = person if kind == "name" else "{{" + kind + "}}"
        values += [faker.parse(pattern).strip() for _ in range(_COUNT // len(locales))]
    return tuple(dict.fromkeys(values))


def same_kind(name: str, language: str) -> list[str]:
    """The other countries, months, cities and so on, if `name` is one."""
    for kind, keys in VALUES.items() if language in codes() else ():
        if name in (names := [name_of(kind, key, language) for key in keys]):
            return list(filter(None, names))
    return []
