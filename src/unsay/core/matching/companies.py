"""Companies' names, which are as often given without Ltd, ООО or 株式会社."""

import re
from collections.abc import Iterator
from functools import cache

from unsay.core.matching.literal import spellings
from unsay.core.matching.phrases import Phrase
from unsay.core.matching.views import IS_UNSPACED, Span, View, folded
from unsay.core.matching.vocabulary import any_of, listed

# 4829 AB, 72.5 kg, Blood group AB, Maria Sá and Denver, CO.
_OTHER_KIND = re.compile(
    r"\d{3}|\d ?\w\w$|(?:[Tt]ype|[Gg]roup) AB| (?:S[aá]|[Aa]s)$|, (?:CO|AB|NV|SA)$"
)


@cache
def _legal_form() -> re.Pattern[str]:
    forms = sorted(listed("company_forms"), key=lambda form: (-len(form), form))
    dotted = {form: '[."]? ?'.join(form.replace(" ", "")) for form in forms}
    # Without brackets, 株 and 주 are parts of other words.
    unspaced = "|".join(
        form if len(form) > 1 else rf"\({form}\)" for form in forms if IS_UNSPACED.match(form)
    )
    spaced = [form for form in forms if not IS_UNSPACED.match(form)]
    first = "|".join(dotted[form] for form in spaced if not form.isascii())
    last = "|".join(dotted[form] for form in spaced)
    town = rf"(?:\w{{2,3}}[市省]|{any_of(listed('company_towns'))})(?=.{{6,}}公司$)"
    return re.compile(
        rf"^(?:{unspaced}|{town}|(?:{first}) )\W*"
        rf"|(?:[ ,&]+(?:{last})\.?| ?\(?(?:{unspaced})\)?){{1,4}}$"
    )


class Company(Phrase):
    def __init__(self, name: str) -> None:
        super().__init__(name, reorders=True, body=True)
        self.name = name

    @classmethod
    def parse(cls, secret: str) -> "Company | None":
        view, name = folded(secret), secret
        for form in reversed(list(_legal_form().finditer(view.text))):
            start, stop = view.original(*form.span())
            name = name[:start] + name[stop:]
        if name == secret or name.islower() or _OTHER_KIND.search(secret):
            return None
        name = name.strip(' «»"“”')
        return (
            cls(name) if len(folded(name).closed) > (1 if IS_UNSPACED.match(name) else 2) else None
        )

    def spans(self, view: View, *, shortened: bool) -> Iterator[Span]:
        for span in spellings(view, self.name, inflected=shortened):
            if not (view.uses_capitals and view.written[slice(*span)].islower()):  # a silver birch
                yield span
        yield from super().spans(view, shortened=shortened)
