"""The quick pass over records."""

import json
from collections import Counter

from hypothesis import example, given
from hypothesis import strategies as st

from unsay.data.personal.scanning import Reservoir, skeleton, skeletons


@given(st.lists(st.text(st.characters(exclude_categories=["Cc", "Cs"], exclude_characters="\\"))))
@example(["Jörg Weiß", "𠮷田 ﬁ", "٠١٢"])
def test_escapes_do_not_change_a_skeleton(texts):
    texts = ["", *texts]
    nested = [json.dumps(json.dumps(text)) for text in texts]
    for written in (texts, [*map(json.dumps, texts)], nested):
        assert skeletons(written) == [*map(skeleton, texts)]


def test_a_broken_escape_stays_within_its_record():
    assert skeletons(["C:\\u", "Anna\x1e", "\\U", "Weiß\\", "x"])[1::2] == ["anna", "weiss"]


def test_the_sample_is_uniform_and_independent_of_batches():
    def sample(batch):
        reservoir = Reservoir(1000, seed=0)
        for start in range(0, 20_000, batch):
            reservoir.offer([(number,) for number in range(start, start + batch)])
        return reservoir.items

    assert sample(100) == sample(5000)
    quarters = Counter(number // 5000 for (number,) in sample(100))
    assert all(200 < quarters[quarter] < 300 for quarter in range(4))
