"""Which stretch of a text is the person's name, and how surely."""

import pytest

from unsay.data.personal.mentions import Roster, Strength
from unsay.data.personal.names import Name
from unsay.data.personal.people import Person
from unsay.data.personal.scanning import skeleton

WHOLE, SHORT, DOUBTFUL = Strength.WHOLE, Strength.SHORT, Strength.DOUBTFUL


@pytest.mark.parametrize(
    ("name", "before", "spelling", "after", "strength"),
    [
        ("Jürgen Müller", "Call ", "Juergen Mueller", " now", WHOLE),
        ("Jurgen Muller", "Call ", "JUERGEN MUELLER", "", WHOLE),
        ("Juergen Mueller", "", "Jürgen Müller", "'s phone", WHOLE),
        ("Jürgen Müller", "Wo ist ", "Jürgen Müllers", " Paket?", WHOLE),
        ("Jürgen Müller", "Name: ", "Müller, Jürgen", ".", WHOLE),
        ("Dr. Jürgen Müller", "is ", "jürgen müller", " in?", WHOLE),
        ("Müller, Jürgen", "Ask ", "Jürgen K. Müller", "", WHOLE),
        ("Jürgen Müller", "Is ", "J. Müller", " in?", SHORT),
        ("Jürgen Müller", "Is ", "Jürgen M.", " in?", SHORT),
        ("Jürgen Müller", "Ist Herr Dr. ", "Müller", " da?", SHORT),
        ("Jürgen Müller", "Ask ", "Jürgen Karl Müller", "", SHORT),
        ("Jürgen Müller", "ask ", "Müller", " again", DOUBTFUL),
        ("Paul Meyer", "Is ", "Paula Meyer", " in?", DOUBTFUL),
        ("Piet van der Berg", "Is Mr van der ", "Berg", " in?", SHORT),
        ("Sean O'Brien", "Is ", "Sean O’Brien", " in?", WHOLE),
        ("Anne Lee", "le numéro d'", "ANNE LEE", " ?", WHOLE),
        ("Anne Lee", "Is Ms ", "Lee", " in?", SHORT),
        ("María Peña García", "¿Dónde vive ", "Maria Pena", "?", SHORT),
        ("Jan Kowalski", "Adres ", "Jana Kowalskiego", "?", WHOLE),
        ("Ольга Белова", "Телефон ", "Ольги Беловой", "?", WHOLE),
        ("Павел Зуев", "Адрес ", "Павла Зуева", "?", WHOLE),
        ("Ольга Белова", "Is ", "Olga Belova", " in?", SHORT),
        ("Νίκος Λάμπρου", "του ", "Νίκου Λάμπρου", ";", WHOLE),
        ("أحمد خليل", "هاتف ", "لأحمد خليل", "؟", WHOLE),
        ("王伟", "请问", "王 伟", "的电话", WHOLE),
        ("王伟", "请问", "王先生", "的电话", SHORT),
        ("王伟", "Is ", "Wang Wei", " in?", SHORT),
        ("佐藤 花子", "", "佐藤花子", "さんの住所", WHOLE),
        ("佐藤花子", "", "佐藤さん", "の住所", SHORT),
    ],
)
def test_a_name_is_found_in_its_variants(name, before, spelling, after, strength):
    person, text = Person(Name.parse(name)), before + spelling + after
    [[candidate]] = Roster([person]).mentions(text)
    assert (text[slice(*candidate.span)], candidate.strength) == (spelling, strength)
    assert any(clue in skeleton(text) for clue in person.name.clues())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Jürgen Müller", "Is Anna Müller in?"),
        ("Jürgen Müller", "Is A. Müller in?"),
        ("Jürgen Müller", "Is Jürgen Schmidt in?"),
        ("Jürgen Müller", "Is Hans-Jürgen Müller in?"),
        ("Jürgen Müller", "Is Jürgen Müller-Lenz in?"),
        ("Jürgen Müller", "Invite Peter Müller, Jürgen Schmidt and me."),
        ("Мария Белова", "Где Марина Белова?"),
        ("Mark King", "Did the king leave a mark?"),
    ],
)
def test_another_name_is_no_mention(name, text):
    assert Roster([Person(Name.parse(name))]).mentions(text) == ()


def test_a_longer_known_name_wins():
    short, long = (Person(Name.parse(name)) for name in ("王伟", "王伟明"))
    [mention] = Roster([short, long]).mentions("王伟明的电话")
    assert mention[0].person is long


@pytest.mark.parametrize(
    ("first", "second", "fits"),
    [
        ("Mueller, Juergen", "Dr. Jürgen Müller", True),
        ("J. Müller", "Jürgen Müller", True),
        ("María Peña", "María Peña García", True),
        ("佐藤花子", "花子 佐藤", True),
        ("Anna Müller", "Jürgen Müller", False),
        ("Hans Müller", "Hans-Jürgen Müller", False),
        ("Müller", "Jürgen Müller", False),
        ("王伟", "王伟明", False),
    ],
)
def test_two_names_fit_one_person(first, second, fits):
    assert Name.parse(first).fits(Name.parse(second)) is fits
