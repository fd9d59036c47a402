import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer

import arcvec
from arcvec.graph.nodes import Nodes
from arcvec.graph.text_index import TextIndex
from arcvec.model.arrays import deserialize_attribute_index, serialize_attribute_index, serialize_graph
from arcvec.model.migrations import migrate_format_2
from arcvec.ranking.attributes.index import get_attribute_index
from arcvec.ranking.attributes.terms import count_words
from arcvec.ranking.attributes.tokenizers import DEFAULT_TOKENIZER, Tokenizer

DISTINCT_WORDS = [("दिल", "दाल"), ("பால்", "பல்"), ("ข้าว", "ข่าว"), ("バス", "パス"), ("ハス", "ハズ"), ("мой", "мои")]
EQUIVALENT_WORDS = [
    ("Łódź", "lodz"),
    ("Tromsø", "tromso"),
    ("Đakovo", "dakovo"),
    ("Gießen", "giessen"),
    ("Ærø", "aero"),
    ("Þórður", "thordur"),
    ("Diyarbakır", "DİYARBAKIR"),
    ("Cœur", "coeur"),
    ("Hue\u0302\u0301", "hue"),
    ("Αθήνα", "ΑΘΗΝΑ"),
    ("ёлка", "елка"),
    ("שָׁלוֹם", "שלום"),
    ("كَتَبَ", "كتب"),
    ("ﾊﾞｽ", "バス"),
    ("hy\N{SOFT HYPHEN}phen", "hyphen"),
]


@pytest.mark.parametrize(("first", "second"), DISTINCT_WORDS)
def test_meaningful_marks_distinguish_words(first, second):
    assert set(DEFAULT_TOKENIZER.split_text(first)) != set(DEFAULT_TOKENIZER.split_text(second))
    index = TextIndex([first, second])
    assert [list(index.find_substring(word)) for word in (first, second)] == [[0], [1]]


@pytest.mark.parametrize(("name", "query"), EQUIVALENT_WORDS)
def test_optional_marks_are_folded(name, query):
    assert DEFAULT_TOKENIZER.split_text(name) == DEFAULT_TOKENIZER.split_text(query)
    assert TextIndex(["other", name]).find_exact(query) == [1]


def test_words_are_not_split_at_marks():
    assert DEFAULT_TOKENIZER.split_text("हिंदी भाषा, தமிழ்_2") == ["हिंदी", "भाषा", "தமிழ்", "2"]


def test_text_queries_find_words_inside_unspaced_text():
    texts = ["ฉันกินข้าวเช้า", "ฉันอ่านข่าวเช้า", "バスで行く", "パスで行く"]
    edges = [(node, (node + step * len(texts)) % 40) for node in range(40) for step in (1, 3)]
    graph = arcvec.read_graph(edges, nodes={"id": list(range(40)), "text": texts * 10}, node_columns="text=text")
    embedding = arcvec.ArcVec(16).fit(graph).embedding_
    for expected, query in enumerate(["ข้าว", "ข่าว", "バス", "パス"]):
        assert {match.id % len(texts) for match in arcvec.recommend_for_links(embedding, text=query, k=3)} == {expected}


def test_the_tokenizer_without_marks_matches_scikit_learn():
    pattern = r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+"
    analyze = CountVectorizer(token_pattern=pattern, strip_accents="unicode").build_analyzer()
    for text in ["Plain_text, 42", "№5 ™", *map(" ".join, DISTINCT_WORDS + EQUIVALENT_WORDS)]:
        assert Tokenizer.WITHOUT_MARKS.split_text(text) == analyze(text)


def convert_to_format_2_name(name):
    return name.replace("attribute_index", "profiles").replace("term_ids", "numbers").replace("neighbors", "neighbours")


def test_a_migrated_index_keeps_its_tokenizer_when_saved_again(monkeypatch):
    texts = np.array(["Łódź दिल", "Kraków"], object)
    monkeypatch.setattr(count_words, "__defaults__", (Tokenizer.WITHOUT_MARKS,))
    arrays = serialize_attribute_index(get_attribute_index(Nodes(np.arange(2), names=texts)))
    arrays = {convert_to_format_2_name(name): array for name, array in arrays.items()}
    del arrays["profiles.tokenizer"]
    arrays |= serialize_graph(arcvec.read_graph([(0, 1)])) | {"vectors": np.zeros((2, 1), np.float32)}
    monkeypatch.undo()
    migrated = deserialize_attribute_index(migrate_format_2({"metadata": None}, arrays)[1], 2)
    for index in migrated, deserialize_attribute_index(serialize_attribute_index(migrated), 2):
        np.testing.assert_array_equal(index.vectorize_text(texts[0], 0).columns, index.terms.get_row(0))
