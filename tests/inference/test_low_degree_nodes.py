"""Targets with at most one edge are embedded by their attributes, even if some edges are random."""

import numpy as np
import polars as pl
import pytest

import arcvec
from arcvec.methods.attribute_prior import interpolate_to_cosine

GENRE_COUNT = 8  # the genre of a book or a reader is its id modulo GENRE_COUNT
BOOKS, NEW_BOOKS, READERS = np.arange(120), np.arange(200, 208), np.arange(1000, 1800)


def create_book_table(books):
    return {"id": books.tolist(), "text": [f"genre{book % GENRE_COUNT} isbn{book}" for book in books]}


def create_loans(is_two_sided):
    """Each reader borrows seven books of their genre and a random one. One-sided: each book also links to a sequel."""
    rng = np.random.default_rng(3)
    loans = [
        (reader, book)
        for reader in READERS
        for book in [*rng.choice(BOOKS[reader % GENRE_COUNT :: GENRE_COUNT], 7, replace=False), rng.choice(BOOKS)]
    ]
    return np.array(loans if is_two_sided else [*loans, *zip(BOOKS, np.roll(BOOKS, GENRE_COUNT), strict=True)])


def create_first_loans(link_count):
    """Each new book is borrowed by `link_count` readers of another genre."""
    loans = [(READERS[index * GENRE_COUNT + 3] + book, book) for book in NEW_BOOKS for index in range(link_count)]
    return np.array(loans, int).reshape(-1, 2)


def fit_embedding(loans, table, is_two_sided):
    options = {"bipartite": True, "target_nodes": table} if is_two_sided else {"nodes": table}
    return arcvec.ArcVec(16).fit(arcvec.read_graph(loans, **options)).embedding_


def compute_accuracy(queries, results):
    pairs = zip(queries, results, strict=True)
    return np.mean([(match.id - query) % GENRE_COUNT == 0 for query, matches in pairs for match in matches])


def assert_new_books_match_their_genre(embedding):
    readers = READERS[:80]
    assert compute_accuracy(NEW_BOOKS, embedding.most_similar(NEW_BOOKS, 5, side="target", candidates=BOOKS)) > 0.9
    assert compute_accuracy(NEW_BOOKS, embedding.recommend(NEW_BOOKS, direction="in", candidates=READERS)) > 0.9
    for by in "vectors", "ranker":
        assert compute_accuracy(readers, embedding.recommend(readers, 1, candidates=NEW_BOOKS, by=by)) > 0.8


@pytest.mark.parametrize("is_two_sided", [True, False])
@pytest.mark.parametrize("link_count", [0, 1])
def test_fit_embeds_low_degree_targets_by_attributes(is_two_sided, link_count):
    loans = np.vstack([create_loans(is_two_sided), create_first_loans(link_count)])
    assert_new_books_match_their_genre(fit_embedding(loans, create_book_table(np.r_[BOOKS, NEW_BOOKS]), is_two_sided))


@pytest.mark.parametrize("is_two_sided", [True, False])
def test_a_first_link_in_an_update_keeps_the_attribute_neighbors(is_two_sided):
    embedding = fit_embedding(create_loans(is_two_sided), create_book_table(BOOKS), is_two_sided)
    embedding = arcvec.update(embedding, **{"target_nodes" if is_two_sided else "nodes": create_book_table(NEW_BOOKS)})
    assert_new_books_match_their_genre(embedding)
    assert_new_books_match_their_genre(arcvec.update(embedding, create_first_loans(1)))


def test_new_targets_that_are_mutual_nearest_neighbors_match_their_genre():
    series = np.arange(200, 200 + 30 * GENRE_COUNT, GENRE_COUNT)
    table = create_book_table(np.r_[BOOKS, series])
    table["text"][len(BOOKS) :] = ["genre0 collected edition"] * len(series)
    embedding = fit_embedding(create_loans(True), table, True)
    assert compute_accuracy(series, embedding.most_similar(series, 5, side="target", candidates=BOOKS)) > 0.9


def test_unrelated_attributes_do_not_move_linked_targets(monkeypatch):
    table = create_book_table(np.r_[BOOKS, NEW_BOOKS])
    table["text"] = np.random.default_rng(0).permutation(table["text"]).tolist()
    loans = np.vstack([create_loans(True), create_first_loans(1)])
    actual = fit_embedding(loans, table, True).target
    monkeypatch.setattr("arcvec.methods.listwise_method.apply_attribute_prior", lambda *_: None)
    np.testing.assert_array_equal(actual, fit_embedding(loans, table, True).target)


def test_interpolation_stops_at_the_minimum_cosine():
    vectors, priors = np.random.default_rng(0).normal(size=(2, 50, 4))

    def compute_cosines(rows):
        return (rows * priors).sum(axis=1) / np.linalg.norm(rows, axis=1) / np.linalg.norm(priors, axis=1)

    interpolated = interpolate_to_cosine(vectors, priors, np.full(50, 0.4))
    np.testing.assert_allclose(compute_cosines(interpolated), np.maximum(compute_cosines(vectors), 0.4))


def test_a_film_stays_near_its_series_after_its_first_rating(data):
    directory = data / "ratings" / "ml-100k"
    ratings, films = pl.read_csv(directory / "ratings.csv.gz")[:, :2], pl.read_csv(directory / "movies.csv.gz")
    film = films.filter(title="Star Trek: First Contact")["movieId"].item()
    embedding = fit_embedding(ratings.filter(pl.col("movieId") != film), films, True)
    updated = arcvec.update(embedding, ratings.filter(movieId=film).head(1).to_numpy())
    for version in embedding, updated:
        assert sum("Star Trek" in match.name for match in version.most_similar(film, 10, side="target")) >= 2
