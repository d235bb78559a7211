import numpy as np
import polars as pl
import pytest
from support import get_diagnostic_counts

import recoeval

USER_IDS = np.arange(40)
# The ids have gaps, so a third of the indices 0 to 39 are also ids.
ITEM_IDS = 3 * np.arange(40)
INDICES = np.arange(40)[:, None]
SPLIT = {
    "train": pl.DataFrame({"user": USER_IDS, "item": np.roll(ITEM_IDS, 1)}),
    "events": pl.DataFrame({"user": USER_IDS, "item": ITEM_IDS}),
}


def test_indices_are_diagnosed():
    result = recoeval.evaluate(recs=(USER_IDS, INDICES), **SPLIT)
    assert get_diagnostic_counts(result)["item_indices"] == 26
    result = recoeval.evaluate(recs=recoeval.from_indices(USER_IDS, INDICES, ITEM_IDS), **SPLIT)
    assert "item_indices" not in get_diagnostic_counts(result)


def test_indices_are_diagnosed_for_their_model_in_a_shared_table():
    mapped = pl.DataFrame({"user": USER_IDS.repeat(40), "item": np.tile(ITEM_IDS, 40), "model": "mapped"})
    unmapped = pl.DataFrame({"user": USER_IDS, "item": INDICES[:, 0], "model": "unmapped"})
    result = recoeval.evaluate(recs=pl.concat([mapped, unmapped]), model_column="model", **SPLIT)
    assert result.diagnostics.filter(code="item_indices").select("table", "count").rows() == [("unmapped", 26)]


def test_baseline_of_indices_closes_the_gate():
    models = {"old": (USER_IDS, INDICES), "new": recoeval.from_indices(USER_IDS, INDICES, ITEM_IDS)}
    for accepted, decision in [([], "inconclusive"), (["unequal_coverage"], "promote")]:
        assert recoeval.compare(recs=models, accept=["only_positives", *accepted], **SPLIT).verdict.decision == decision


@pytest.mark.parametrize(
    "item_ids",
    [ITEM_IDS[:20], np.arange(120), np.arange(50, 80)],
    ids=["low_known_ids", "larger_catalog", "narrow_range"],
)
def test_real_ids_are_not_diagnosed(item_ids):
    result = recoeval.evaluate(recs=(USER_IDS, np.tile(item_ids, (40, 1))), **SPLIT)
    assert "item_indices" not in get_diagnostic_counts(result)


@pytest.mark.parametrize("item_ids", [ITEM_IDS + 1000, [f"sku{item}" for item in ITEM_IDS]], ids=["integers", "text"])
def test_disjoint_indices_name_from_indices(item_ids):
    events = pl.DataFrame({"user": USER_IDS, "item": item_ids})
    with pytest.raises(recoeval.DataError, match=r"shares no item.*from_indices"):
        recoeval.evaluate(events=events, recs=(USER_IDS, INDICES + 5), window="all")


@pytest.mark.parametrize("metric", ["ndcg@1", "coverage@1"])
def test_holdout_warns_of_indices(metric):
    holdout = recoeval.holdout(**SPLIT)
    for recs in ((USER_IDS, INDICES), recoeval.from_scores(USER_IDS, range(40), np.eye(40))):
        with pytest.warns(UserWarning, match="from_indices"):
            holdout.score(recs, metric)
