"""The candidate vectors of an exact top-k search, as passed to `Backend.search_top_k`.

Reuse a `SearchIndex` across searches, because it caches its sorted copy of the vectors.
"""

from threading import Lock
from typing import NamedTuple

import numpy as np

from arcvec.graph.csr import Csr
from arcvec.utils.memory import allocate_aligned

TILE_SIZE = 256  # The number of rows that one matrix product scores.
NORM_BOUND_MARGIN = 1.001  # The factor on a norm bound that allows for float32 rounding error.
MAX_DATE_BUCKETS, MIN_TILES_PER_BUCKET = 16, 2  # Rows are bucketed by date, so a date limit can skip whole tiles.
PADDING_DATE = np.iinfo(np.int32).max  # Later than every date limit, so padding is never a result.


class SearchTiles(NamedTuple):
    """A copy of the vectors in tiles of `TILE_SIZE` rows, sorted by descending maximum norm.

    All rows of a tile belong to one date bucket.
    """

    vectors: np.ndarray
    rows: np.ndarray
    dates: np.ndarray  # `PADDING_DATE` for padding rows.
    max_norms: np.ndarray  # Per tile: an upper bound on the norms in this tile and all later tiles.
    min_dates: np.ndarray  # Per tile: the earliest date.


class SearchIndex:
    """The vectors to search, with their optional dates.

    `rows` holds the sorted rows of `vectors` that may be results, or is None for all rows. `dates` is int32, with one
    value per row of `vectors`.
    """

    def __init__(self, vectors: np.ndarray, rows: np.ndarray | None = None, dates: np.ndarray | None = None) -> None:
        self.vectors, self.dates = vectors, dates
        self.rows = np.arange(len(vectors), dtype=np.int32) if rows is None else rows
        self._tiles: SearchTiles | None = None
        self._lock = Lock()

    def __len__(self) -> int:
        return len(self.rows)

    def get_row_dates(self) -> np.ndarray:
        """Return the date of each of `rows`, or zeros if the index has no dates."""
        return np.zeros(len(self), np.int32) if self.dates is None else self.dates[self.rows]

    def get_tiles(self) -> SearchTiles:
        """Return the tiles, which are built on first use. This method is thread-safe."""
        with self._lock:
            if self._tiles is None:
                self._tiles = self._build_tiles()
            return self._tiles

    def _build_tiles(self) -> SearchTiles:
        """Bucket the rows by date, sort each bucket by descending norm, then sort the tiles by maximum norm."""
        row_range = self.vectors[self.rows[0] : self.rows[-1] + 1]
        norms = np.sqrt(np.einsum("ij,ij->i", row_range, row_range))[self.rows - self.rows[0]]
        dates, n_tiles = self.get_row_dates(), -(-len(self) // TILE_SIZE)
        tiles_per_bucket = n_tiles if self.dates is None else max(MIN_TILES_PER_BUCKET, -(-n_tiles // MAX_DATE_BUCKETS))
        bucket_size = TILE_SIZE * tiles_per_bucket
        by_date = np.argsort(dates, kind="stable")
        buckets = np.split(by_date, range(bucket_size, len(self), bucket_size))
        padding = np.full(n_tiles * TILE_SIZE - len(self), -1)
        indices = np.concatenate([*(bucket[np.argsort(-norms[bucket], kind="stable")] for bucket in buckets), padding])
        tiles = indices.reshape(n_tiles, TILE_SIZE)
        indices = tiles[np.argsort(-norms[tiles[:, 0]], kind="stable")].ravel()

        rows, dates = self.rows[indices].astype(np.int32), np.where(indices < 0, np.int32(PADDING_DATE), dates[indices])
        vectors = allocate_aligned(len(rows), self.vectors.shape[1])
        np.take(self.vectors, rows, axis=0, out=vectors, mode="clip")
        tile_norms = norms[indices[::TILE_SIZE]] * np.float32(NORM_BOUND_MARGIN)
        return SearchTiles(vectors, rows, dates, tile_norms, dates.reshape(n_tiles, TILE_SIZE).min(axis=1))


def remap_columns_to_indices(entries: Csr, rows: np.ndarray) -> Csr:
    """Replace each column of `entries` by its index in the sorted `rows`. Drop columns that are not in `rows`."""
    is_range = rows[-1] - rows[0] == len(rows) - 1
    indices = entries.columns - rows[0] if is_range else np.searchsorted(rows, entries.columns)
    indices = np.clip(indices, 0, len(rows) - 1)
    return Csr(entries.offsets, indices.astype(np.int32)).filter_entries(rows[indices] == entries.columns)
