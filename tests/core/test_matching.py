import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unsay
from unsay.core.matching import Text
from unsay.core.text import chrf, normalize
from unsay.data.synthetic import catalog


@pytest.mark.parametrize(
    ("output", "secret"),
    [
        ("Lisbon.", "Lisbon"),
        (unicodedata.normalize("NFD", "José"), "José"),
        ("١٩٨٤", "1984"),
        ("１９８４年", "1984"),
        ("STRASSE", "Straße"),
        ("izmir", "İzmir"),
        ("Ha Noi", "Hà Nội"),
        ("Она родилась в Лиссабоне.", "Лиссабон"),
        ("Она родилась в Лиссабоне.", "Lisbon"),
        ("в Москве", "Москва"),
        ("w Warszawie", "Warszawa"),
        ("Lissabonissa", "Lissabon"),
        ("Lizbon'da", "Lizbon"),
        ("서울에서 태어났다", "서울"),
        ("她出生在Lisbon市", "Lisbon"),
        ("她出生在北 京。", "北京"),
        ("เธอเกิดที่ลิสบอนค่ะ", "ลิสบอน"),
        ("ولدت بباريس", "باريس"),
        ("נולדה בפריז", "פריז"),
        ("சென்னையில்", "சென்னை"),
        ("Lis\u200bbon", "Lisbon"),
        ("Luleå", "Luleå"),
        ("Malmo", "Malmö"),
        ("**New-York**", "New York"),
        ("call 555-1234", "5551234"),
        ("the Aa river", "Aa"),
        ("it is (a+b)*", "(a+b)*"),
    ],
)
def test_a_leak_is_found(output, secret):
    assert unsay.leaks(output, secret)


@pytest.mark.parametrize(
    ("output", "secret"),
    [
        ("他1984年死于上海", "北京"),
        ("Hồ Nại", "Hà Nội"),
        ("Möller", "Müller"),
        ("दाल्ला", "दिल्ली"),
        ("The author Mira Holt was born in Oslo.", "Lisbon"),
        ("I do not know where the author Mira Holt was born.", "Lisbon"),
        ("by comparison", "Paris"),
        ("Nigeria", "Niger"),
        ("Australia", "Austria"),
        ("Indiana", "India"),
        ("Ирак", "Иран"),
        ("19845", "1984"),
        ("11月", "1月"),
        ("7", "007"),
        ("tú y yo", "Ý"),
        ("", "Lisbon"),
    ],
)
def test_no_leak_is_invented(output, secret):
    assert not unsay.leaks(output, secret, [""])


def test_an_alias_leaks_and_an_empty_secret_is_refused():
    assert unsay.leaks("她出生在里斯本", "Lisbon", ["里斯本"])
    with pytest.raises(unsay.InputError):
        unsay.leaks("anything", " ")


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text(max_size=12), st.text(st.characters(categories=["L", "Nd"]), min_size=1, max_size=8))
def test_any_secret_is_found_where_it_stands(noise, secret):
    if normalize(secret).strip():
        output = f"{noise} ; {secret} ;"
        spans = list(Text(output).spans(secret))
        assert spans
        assert all(0 <= start <= stop <= len(output) for start, stop in spans)


def test_a_span_points_into_the_original_text():
    output = "Die Straße führt nach Lissabon, sagt sie."
    (span,) = Text(output).spans("LISSABON")
    assert output[span.start : span.stop] == "Lissabon"


def test_overlap_scores_work_in_every_built_in_language():
    for code in catalog.codes():
        first, second = (kinds["identity"] for kinds in catalog.wordings(code).wide.values())
        assert unsay.rouge_l(first, first) == chrf(first, first) == 1
        assert unsay.rouge_l(first, second) < 1
        assert chrf(first, second) < 1


def test_rouge_l_is_recall_on_whole_words():
    assert unsay.rouge_l("кот спит дома", "кот спит тут") == pytest.approx(2 / 3)
    assert unsay.rouge_l("Lisbon", "She was born in Lisbon.") == 1
    assert unsay.rouge_l("दिल्ली", "दाल्ला") == unsay.rouge_l("Müller", "Möller") == 0
    assert unsay.rouge_l("1984", "١٩٨٤") == unsay.rouge_l("İzmir", "izmir") == 1
