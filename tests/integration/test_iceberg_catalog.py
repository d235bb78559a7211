"""Iceberg tables as pyiceberg writes them."""

from pathlib import Path

import polars as pl
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, ManifestContent, ManifestFile
from support import START, V1, assert_matches_v1, build_recommendations, run_shop_job

import recoeval


def test_table_recreated_at_the_same_location():
    rows = build_recommendations(V1)
    catalog = SqlCatalog("lake", uri="sqlite:///catalog.db", warehouse=Path.cwd().as_uri())
    catalog.create_namespace("shop")
    dropped_table = catalog.create_table("shop.recs", rows.to_arrow().schema)
    for _ in range(3):
        dropped_table.append(rows.with_columns(rows["item"] + 50).to_arrow())
    catalog.drop_table("shop.recs")
    table = catalog.create_table("shop.recs", rows.to_arrow().schema)
    table.append(rows.to_arrow())
    with pytest.raises(recoeval.DataError, match="dropped and re-created"):
        run_shop_job(recs=table.location())
    assert_matches_v1(run_shop_job(recs=table.metadata_location))


def test_both_passes_over_timed_lists_read_the_data_files_in_one_order():
    """The scan takes each row's list key from the earlier pass, by row index."""
    row = pl.int_range(2_800)
    lists = pl.select(request_id=row // 7, user=row // 7 % 9, item=row, rank=row % 7, timestamp=START)
    catalog = SqlCatalog("lake", uri="sqlite:///catalog.db", warehouse=Path.cwd().as_uri())
    catalog.create_namespace("shop")
    table = catalog.create_table("shop.recs", lists.to_arrow().schema)
    for rows in lists.iter_slices(240):
        table.append(rows.to_arrow())
    # Request r is clicked at position r % 4 + 1.
    clicks = lists.filter(pl.col("rank") == pl.col("request_id") % 4).drop("rank")
    result = recoeval.evaluate(events=clicks, recs=table.metadata_location, k=7, average="requests")
    assert result.value("mrr") == pytest.approx((1 + 1 / 2 + 1 / 3 + 1 / 4) / 4)


def test_equality_deletes_are_named_as_the_cause(monkeypatch):
    rows = build_recommendations(V1).to_arrow()
    catalog = SqlCatalog("lake", uri="sqlite:///catalog.db", warehouse=Path.cwd().as_uri())
    catalog.create_namespace("shop")
    table = catalog.create_table("shop.recs", rows.schema)
    table.append(rows)
    # pyiceberg cannot write delete files, so the data manifest is relabelled.
    monkeypatch.setattr(ManifestFile, "content", ManifestContent.DELETES)
    monkeypatch.setattr(DataFile, "content", DataFileContent.EQUALITY_DELETES)
    with pytest.raises(recoeval.DataError, match="equality deletes"):
        run_shop_job(recs=table.metadata_location)
