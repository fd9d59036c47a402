"""A relational model gives the same results with a cluster as without one."""

import pytest
from fixtures import synthetic

import arcvec


@pytest.mark.ray
def test_cluster_fits_and_queries_a_relational_model():
    events = synthetic.generate_shop_events(40, 60)
    expected, actual = (
        arcvec.ArcVec(8, epochs=1, n_jobs=2, cluster=cluster)
        .fit(events)
        .embedding_.recommend([1, 2, 3], relation=["buy", "in", "view"], n_jobs=2, cluster=cluster)
        for cluster in (None, "local")
    )
    assert len(expected.to_frame()) == 23
    assert actual.to_frame().equals(expected.to_frame())
