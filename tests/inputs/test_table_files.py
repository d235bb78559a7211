"""Tables in files: every row is read, and every column with its correct type."""

import csv
import gzip
import json
import os
import random
import resource
import uuid
from compression import zstd
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from support import (
    V1,
    WEEK_FLAGS,
    assert_matches_v1,
    assert_means,
    build_recommendations,
    read_shop_events,
    run_on_test_set,
    run_shop_job,
    write_file,
)

import recoeval

RECOMMENDATIONS = build_recommendations(V1)


def write_part(path, content=""):
    """Write a data frame as Parquet, or else text, and return `path`."""
    write_file(path, "" if isinstance(content, pl.DataFrame) else content)
    if isinstance(content, pl.DataFrame):
        content.write_parquet(path)
    return path


@pytest.mark.parametrize(
    "time_expression",
    [pl.first(), pl.first().dt.epoch("ms"), pl.first().cast(pl.String), pl.first().dt.date()],
    ids=str,
)
def test_old_files_are_skipped_only_by_their_statistics(time_expression):
    def encode_timestamps(rows):
        return rows.select("timestamp", "user_id", "item_id").with_columns(time_expression)

    write_part("log/signup=2019-01-01/a.parquet", encode_timestamps(read_shop_events()))
    old = read_shop_events().with_columns(pl.col("timestamp") - timedelta(days=400))
    encode_timestamps(old).write_parquet(write_part("log/signup=2026-03-03/b.parquet"))
    # Corrupt the data pages and leave the footer intact.
    with open("log/signup=2026-03-03/b.parquet", "r+b") as file:
        file.seek(4)
        file.write(b"\xff" * 200)
    for index in range(3):
        write_part(f"log/signup=2019-01-01/a{index}.parquet", encode_timestamps(pl.concat([read_shop_events()] * 100)))
    assert_matches_v1(run_shop_job("log"))
    with pytest.raises(recoeval.DataError, match=r"b\.parquet"):
        run_shop_job("log", by="history")


def test_stale_event_log_error_names_the_latest_date():
    with pytest.raises(recoeval.NotReadyError, match="newest event is on 2026-03"):
        run_shop_job(generated_at="2027-01-01")


def test_hour_partition_is_added_to_date_partition():
    for index, row in enumerate([("2026-03-01", 23, "a"), ("2026-03-02", 11, "b"), ("2026-03-02", 12, "c")]):
        write_part(f"log/dt={row[0]}/hour={row[1]}/{index}.csv", f"user,item\n1,{row[2]}\n")
    assert_means(run_shop_job("log", {1: ["c"]}, generated_at="2026-03-02T12:00", window="12h"), {"recall": 1})


def test_hour_column_is_added_to_midnight_timestamp():
    events = pl.DataFrame({"user": 1, "item": ["a", "c"], "date": datetime(2026, 3, 2), "hour": [9, 13]})
    events.write_excel("log.xlsx")
    for source in (events.to_pandas(), "log.xlsx"):
        assert_means(run_shop_job(source, {1: ["c"]}, generated_at="2026-03-02T12:00", window="12h"), {"recall": 1})


def test_wide_layout_rejects_float32_ids():
    with pytest.raises(recoeval.DataError, match="digits may be lost"):
        run_shop_job(
            recs=pl.DataFrame({"user": ["u1"], "rec_1": [12], "rec_2": pl.Series([2**24 + 1], dtype=pl.Float32)})
        )


def test_json_array_with_score_maps():
    recs = write_file(
        "recs.json", json.dumps([{"user": 1, "items": {"7": 0.1, "8": 0.9}}, {"user": 2, "items": {"9": 1}}])
    )
    assert_means(run_on_test_set({1: [7], 2: [9]}, recs=recs), {"mrr": 3 / 4})


IRREGULAR_ROWS = [
    {"user": "1", "item": "NA"},
    {"user": "1", "item": "sku"},
    {"user": "1", "item": "007"},
    {"user": "1", "item": "7", "event_type": "click"},
    {"user": "1", "item": 'a "b", c'},
    {"user": "1", "item": "-1"},
]


@pytest.mark.parametrize("seed", range(12))
def test_result_is_independent_of_row_order_and_file_boundaries(seed):
    rng = random.Random(seed)
    days = [f"2026-0{month}-0{day} 10:00:00" for month in (1, 2, 3) for day in range(2, 9)]
    regular = [
        {"user": str(rng.randrange(40)), "item": str(rng.randrange(20)), "time": rng.choice(days)} for _ in range(3000)
    ]
    irregular = [row | {"time": days[-1]} for row in rng.sample(IRREGULAR_ROWS, 3)]
    recs = {str(user): ["NA", "7", 'a "b", c', "3"] for user in range(40)}
    expected = run_shop_job(pl.DataFrame(irregular + regular, infer_schema_length=None), recs, k=4, by="activity")
    rows = rng.choice([regular + irregular, rng.sample(regular + irregular, len(regular + irregular))])
    table, kind = pl.DataFrame(rows, infer_schema_length=None), ("jsonl", "csv", "parquet")[seed % 3]
    boundaries = [0, *sorted(rng.sample(range(1, 1500), rng.randrange(3))), len(rows)]
    for index, (start, end) in enumerate(pairwise(boundaries)):
        if kind == "parquet":
            write_part(f"log/{index}", table[start:end])
            continue
        lines = "".join(json.dumps(row) + "\n" for row in rows[start:end]) if len(boundaries) == 2 else None
        text = table[start:end].write_csv() if kind == "csv" else lines or table[start:end].write_ndjson()
        write_file(f"log/{index}", rng.choice([bytes, gzip.compress, zstd.compress])(text.encode()))
    # The breakdown reads the whole event log, and without it the old rows are skipped.
    for result in (run_shop_job("log", recs, k=4), run_shop_job("log", recs, k=4, by="activity")):
        assert_means(result, dict(expected.summary.select("metric", "value").rows()))


def test_quotes_and_keys_after_the_sample_are_read():
    early = "1,2,plain\n" * 20_000
    for late in ('3,4,"two\nlines, quoted"\n', '3,4,"a \\"b\\", c \\\\"\n'):
        write_file("log.csv", "user,item,title\n" + early + late * 9_000)
        assert_means(recoeval.evaluate(events="log.csv", recs={3: [4]}, window="all"), {"recall": 1 / 2})
    text = '{"user":1,"item":2,"extra":null}\n' * 20_000 + '{"user":1,"item":3,"extra":{"event":"impression"}}\n'
    with pytest.raises(recoeval.UsageError, match="impression"):
        recoeval.evaluate(events=write_file("log.gz", gzip.compress(text.encode())), recs={1: [2]}, window="all")


def test_files_with_lossy_common_type_are_rejected():
    write_part("a/0", pl.DataFrame({"user": [1], "item": [2]}))
    write_part("a/1", pl.DataFrame({"user": [1], "item": pl.Series([2**24 + 1], dtype=pl.Float32)}))
    with pytest.raises(recoeval.DataError, match="single-precision"):
        recoeval.evaluate(events="a", recs={1: [2]}, window="all")
    write_part("b/eu.csv", "user,item,date\n1,2,13/03/2026\n")
    write_part("b/us.csv", "user,item,date\n1,2,03/04/2026\n")
    with pytest.raises(recoeval.DataError, match=r"us\.csv.*day-first"):
        recoeval.evaluate(events="b", recs={1: [2]})


def test_directory_holds_one_model_but_not_two():
    scored = RECOMMENDATIONS.select("user", "item", score=1 / pl.col("rank"))
    for index in range(2):
        write_part(f"one/part-{index}.csv", scored.gather_every(2, index).write_csv())
        write_part(f"same/part-{index}.csv", scored.with_columns(pl.col("score") + index / 7).write_csv())
        write_part(f"other/v{index}.csv", scored.with_columns(pl.col("item") + 50 * index).write_csv())
    assert_matches_v1(run_shop_job(recs="one"))
    for directory in ("same", "other"):
        with pytest.raises(recoeval.DataError, match="several models"):
            run_shop_job(recs=directory)


def test_truncated_last_list_is_rejected():
    text = build_recommendations({user: [1, 2, 3] for user in range(12)}).write_csv()
    assert_means(run_on_test_set({11: [3]}, recs=write_file("whole.csv", text.rstrip())), {"recall": 1})
    with pytest.raises(recoeval.DataError, match="looks cut off"):
        run_on_test_set({11: [3]}, recs=write_file("cut.csv", text.removesuffix("\n11,3,3\n")))


def test_true_rating_beside_prediction_requires_score_column():
    recommendations = pl.DataFrame({"user": 1, "item": [1, 2], "rating": [5, 1], "est": [1.2, 4.8]})
    with pytest.raises(recoeval.DataError, match=r"'rating'.*est"):
        run_on_test_set({1: [1]}, recs=recommendations)
    assert_means(run_on_test_set({1: [1]}, recs=recommendations, column="recs.score=est"), {"mrr": 1 / 2})
    assert_means(run_on_test_set({1: [1]}, recs=recommendations.drop("est")), {"mrr": 1})


def test_join_uses_shared_id_column():
    events = pl.DataFrame({"session_id": [1, 2], "user_id": [2, 1], "item_id": [7, 8]})
    options = {"events": events, "window": "all"}
    assert_means(recoeval.evaluate(recs=events.drop("user_id"), **options), {"recall": 1})
    with pytest.raises(recoeval.DataError, match="both have 'session_id'"):
        recoeval.evaluate(recs=events, **options | {"events": events.drop("user_id")})
    both = ["events.user=user_id", "recs.user=session_id"]
    assert_means(recoeval.evaluate(recs=events.drop("user_id"), column=both, **options), {"recall": 0})


@pytest.mark.parametrize(
    "cell", ["{5=0.1, 7=0.9}", "{5 -> 0.1, 7 -> 0.9}", "Map(5 -> 1.0E-4, 7 -> 0.9)", "[5 -> 0, 7 -> 1]"]
)
def test_printed_map_is_ordered_by_score(cell):
    assert_means(
        run_on_test_set({1: [7]}, recs=pl.DataFrame({"user": [1], "items": [cell]})), {"mrr": 1, "precision": 1 / 2}
    )


@pytest.mark.parametrize("payload", [{"itemId": "5"}, {"itemList": ["5", "7"]}])
def test_request_payload_is_not_read_as_recommendations(payload):
    line = {"input": {"userId": "1", **payload}, "output": {"recommendedItems": ["7", "5"]}}
    assert_means(run_on_test_set({1: [7]}, recs=write_file("dump", json.dumps(line))), {"mrr": 1})


@pytest.mark.parametrize(("third_column", "name"), [("1 2 3", "rank"), ("0.9 0.5 0.1", "score"), ("4 9 2", "NAME")])
def test_suggested_header_depends_on_values(third_column, name):
    write_file(
        "dump",
        "".join(
            f"{user},1{index},{value}\n"
            for user in (1, 2)
            for index, value in zip((7, 3, 5), third_column.split(), strict=True)
        ),
    )
    with pytest.raises(recoeval.DataError, match=f'recs_header="user,item,{name}"'):
        run_shop_job(recs="dump")


@pytest.mark.parametrize("rows_before", [0, 30_000])
@pytest.mark.parametrize(
    ("header", "regular", "irregular"),
    [
        ("user,items", "{}\t7\t8", "v1 8 9"),
        ("user,items", "{} 7 8", "v1,8,9"),
        ("user,items", "{},7 8", "v1\t8 9"),
        ("user,items", "{},7,8", "v1 8,9"),
        ("user,items", "{},7,8", "v1 8,9,"),
        ("user,item_1,item_2,item_3", "{},7,8,9", "v1;8;9;7,,,"),
        ("user,items", "{},7 8", "v1\t8,9"),
        ("user,items", "{},7,8", "v1;[8, 9]"),
        ("user,item_1,item_2,item_3", "{},7,8,9", "v1 8,9,7"),
        ("user,item", "{}\t7", "v1 8"),
        ("user,item,rank", "{},7,1", "@v1;8;1;"),
        ("user,item,rank", "{},7,1", '"v1";"8";"1"'),
        ("user,item,rank", "{}\t7\t1", '"v1","8",1'),
    ],
)
def test_line_with_different_delimiter_is_rejected(header, regular, irregular, rows_before):
    write_file(
        "recs.txt",
        "".join(regular.format(f"u{index}") + "\r\n" for index in range(rows_before + 2)) + irregular + "\r\n",
    )
    with pytest.raises(recoeval.DataError, match="Write all rows with one separator"):
        recoeval.evaluate(events={"u0": [7], "v1": [8]}, recs="recs.txt", recs_header=header, window="all")


@pytest.mark.parametrize(
    ("user", "last"),
    [
        ("red hat", "blue 7"),
        ("auth0|1", "auth0|2"),
        ("red hat", "u2 7,"),
        ("u1", "(2 rows)"),
        ("u1", "2 rows selected."),
        ("u1", "Total: 2"),
        ("u1", "Exported on Monday, 2 March"),
    ],
)
def test_bare_id_and_footer_are_not_delimiter_mismatches(user, last):
    write_file("recs.csv", f"query,items\n{user},7 8\n{last}\n")
    assert_means(recoeval.evaluate(events={user: [8], "other": [7]}, recs="recs.csv", window="all"), {"mrr": 1 / 4})


def test_separator_option_resolves_ambiguous_id():
    options = {"events": {"iphone 13": [8], "other": [7]}, "recs": "recs.csv", "window": "all"}
    write_file("recs.csv", "query,items\ntv,7 8\nbag,7 8\niphone 13,8\n")
    with pytest.raises(recoeval.DataError, match=r"'iphone 13'.*pass `separator`"):
        recoeval.evaluate(**options)
    assert_means(recoeval.evaluate(**options, separator=","), {"mrr": 1 / 2})


TITLES = ["I, Robot", "(500) Days of Summer (2009)", 'The "Burbs"', "Alien: Covenant", "Up; Down | Out", "2012"]


@pytest.mark.parametrize("rows_before", [0, 30_000])
@pytest.mark.parametrize("separator", [",", "\t", ";", "|", " "])
def test_item_lines_with_titles_from_csv_writer(separator, rows_before):
    lists = {f"v{index}": ["Up", title, "Her"] for index, title in enumerate(TITLES)}
    lists |= {f"w{index}": [title] for index, title in enumerate(TITLES)}
    with open("recs.txt", "w", newline="") as file:
        rows = [[f"u{index}", "Up", "Jaws"] for index in range(rows_before + 12)]
        csv.writer(file, delimiter=separator).writerows(rows + [[user, *items] for user, items in lists.items()])
    events = {f"{kind}{index}": [title] for index, title in enumerate(TITLES) for kind in "vw"}
    result = recoeval.evaluate(events=events, recs="recs.txt", recs_header="user,items", window="all", k=3)
    assert_means(result, {"mrr": (1 / 2 + 1) / 2, "precision_shown": (1 / 3 + 1) / 2})


@pytest.mark.parametrize("rows_before", [0, 30_000])
@pytest.mark.parametrize(
    ("regular", "last"),
    [
        ("{},7,8", '"v1","7","8"'),
        ("{},7 8", '"v1","7 8"'),
        ("{},7", "v1,7,8"),
        ("{},[7, 8]", "v1,[7, 8]"),
        ("{}\t7:0.9\t8:0.5", "v1\t7:0.9\t8:0.5"),
        ('{},"[7\n 8]"', 'v1,"[7\n 8]"'),
        ("auth0|{},7 8", "v1,7 8"),
        ("{},7,8", "v1,7,8\n3 rows"),
    ],
)
def test_item_lines_in_every_list_format(regular, last, rows_before):
    write_file(
        "recs.txt",
        "Top picks\n" + "".join(regular.format(f"u{index}") + "\n" for index in range(rows_before + 3)) + last + "\n",
    )
    result = recoeval.evaluate(events={"v1": [8]}, recs="recs.txt", recs_header="user,items", window="all", k=3)
    assert_means(result, {"mrr": 1 / 2, "precision_shown": 1 / 2})


@pytest.mark.parametrize(("separator", "items"), [(" ", "7, 8"), (",", "7,0.9;8,0.5")])
def test_item_lines_whose_lists_contain_the_delimiter(separator, items):
    options = {
        "events": {"u1": [8]},
        "recs": write_file("recs", f"u1{separator}{items}\nu2{separator}{items}\n"),
        "window": "all",
    }
    with pytest.raises(recoeval.DataError, match="shares no user"):
        recoeval.evaluate(**options, recs_header="user,items")
    assert_means(recoeval.evaluate(**options, recs_header="user,items", separator=separator), {"mrr": 1 / 2})


@pytest.mark.parametrize("line", ['u1,"7,8",0.5', 'u1,"[7, 8]","[0.9, 0.5]"'])
def test_column_after_quoted_list_requires_a_name(line):
    with pytest.raises(recoeval.DataError, match="Name every column"):
        recoeval.evaluate(
            events={"u1": [8]}, recs=write_file("recs", line + "\n"), recs_header="user,items", window="all"
        )


def test_title_line_with_commas_does_not_change_list_delimiter():
    write_file("recs", "Picks, Monday, 2 March\nu1,tea|jam\nu2,jam|tea\n")
    result = recoeval.evaluate(events={"u1": ["jam"]}, recs="recs", recs_header="user,items", window="all")
    assert_means(result, {"mrr": 1 / 2})


@pytest.mark.parametrize("title", ['Say "Hi"', '5", wide', '12"'])
def test_json_cell_with_escaped_quotes_is_not_spark_dialect(title):
    pl.DataFrame({"user": ["u1"], "items": [json.dumps(["Up", title])]}).write_csv("recs.csv")
    assert_means(recoeval.evaluate(events={"u1": [title]}, recs="recs.csv", window="all"), {"mrr": 1 / 2})


def test_separator_option_ignores_file_with_other_header_delimiter():
    write_file("log.csv", "user_id,item_id\nMary Jo,jam\n")
    write_file("recs.tsv", "user_id\trec_1\trec_2\nAnn\ttea\tjam\nBob\ttea\tjam\nMary Jo\ttea\tjam\n")
    assert_means(recoeval.evaluate(events="log.csv", recs="recs.tsv", window="all", separator="\t"), {"mrr": 1 / 2})


def test_title_line_with_column_name_is_not_the_header():
    write_file("recs.txt", "Recommendations for March\nuser_id rec_1 rec_2 rec_3\nu1 7 8 9\nu2 7 8 9\n")
    assert_means(recoeval.evaluate(events={"u1": [8]}, recs="recs.txt", window="all"), {"mrr": 1 / 2})


def test_trec_item_line_and_catalog_files():
    write_file("qrels", "# second round\nq 1.5 a 0\nq 1.5 b 1\n")
    write_file("run", "# bm25\nq x a 1.0 2 mine\nq x b 2.0 1 mine\n")
    assert_means(recoeval.evaluate(events="qrels", recs="run"), {"mrr": 1 / 2})
    write_file("test.txt", "0 5 6\n1 6\n2\n3 6 7 -1\n")
    result = recoeval.evaluate(events="test.txt", events_header="user,items", recs={0: [5], 3: [-1]}, window="all")
    assert_means(result, {"recall": 1 / 6})
    write_file("items.csv", "item_id,title\n11,Tea\n12,Our Product of the Day\n13,Coffee\n")
    assert recoeval.check(recs={1: [11, 12]}, items="items.csv").passed
    with pytest.raises(recoeval.DataError, match="compressed with snappy"):
        run_shop_job(write_file("log.snappy", b"\0\0\x01\x05\xf0user,item"))


def test_parquet_footer_metadata_is_applied():
    user_id = uuid.uuid4()
    pq.write_table(pa.table({"user": pa.array([user_id.bytes], pa.uuid()), "item": [1]}), "uuids")
    assert_means(run_on_test_set({str(user_id): [1]}, recs="uuids"), {"recall": 1})
    pl.DataFrame({"items": [[5], [6]]}).to_pandas().rename_axis("user_id").to_parquet("indexed")
    assert_means(run_on_test_set({0: [5], 1: [6]}, recs="indexed"), {"recall": 1})
    times = pa.array([datetime(2026, 3, 1, 20, tzinfo=UTC)], pa.timestamp("us", "+05:30"))
    events, options = pa.table({"user": [1], "item": [5], "time": times}), {"timezone": "Asia/Shanghai", "window": "1d"}
    pq.write_table(events, "zoned")
    spark = json.dumps({"type": "struct", "fields": [{"name": "time", "type": "timestamp"}]})
    footers = {"org.apache.spark.sql.parquet.row.metadata": spark, "writer.time.zone": "Asia/Shanghai"}
    for name, value in footers.items():
        with pq.ParquetWriter(name, events.schema, use_deprecated_int96_timestamps=True, store_schema=False) as writer:
            writer.write_table(events)
            writer.add_key_value_metadata({name: value})
    for source in (events, events.to_pandas(), "zoned", *footers):
        assert_means(run_shop_job(source, {1: [5]}, **options), {"recall": 1})


def test_workbook_keeps_tiny_scores():
    RECOMMENDATIONS.select("user", "item", score=1e-10 / pl.col("rank")).write_excel("dump.xlsx")
    assert_matches_v1(run_shop_job(recs="dump.xlsx"))


@pytest.mark.parametrize("name", ["far.xlsx", "giant.gz"])
def test_decompression_bomb_exceeds_limit(cli, name):
    if name == "far.xlsx":
        with xlsxwriter.Workbook(name) as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, RECOMMENDATIONS.columns)
            sheet.write("XFD1048576", "x")
    else:
        write_file(name, gzip.compress(RECOMMENDATIONS.write_csv().encode() * 999) + gzip.compress(b"x" * 2**24) * 200)

    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**29,) * 2)

    process_options = {
        "preexec_fn": limit_memory,
        "env": os.environ | {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"},
    }
    assert "past the limit" in cli("evaluate", *WEEK_FLAGS, "--recs", name, code=3, **process_options).stderr


@pytest.mark.parametrize("shards", [1, 2])
def test_many_parquet_files_with_mixed_schemas(shards):
    for user in range(40):
        Path(directory := f"dump/region={user // 15}").mkdir(parents=True, exist_ok=True)
        rows = pl.DataFrame({"user": user, "item": [7, 8], "rank": [1, 2]})
        (rows.cast(pl.Int32) if user == 20 and shards > 1 else rows).write_parquet(f"{directory}/{user:02}.parquet")
    events = pl.DataFrame({"user": range(40), "item": [7] * 15 + [8] * 25})
    result = recoeval.evaluate(events=events, recs="dump", window="all", by="region", metrics="mrr", shards=shards)
    segment_rows = result.segments.filter(metric="mrr").select("segment", "users", "value").sort("segment").rows()
    assert segment_rows == [("0", 15, 1), ("1", 15, 1 / 2), ("2", 10, 1 / 2)]


def test_parquet_files_with_one_arrow_schema_may_store_times_in_different_units():
    Path("log").mkdir()
    for item, unit in enumerate(["us", "ms"]):
        times = pa.array([datetime(2026, 3, 2)], pa.timestamp("ns"))
        events = pa.table({"user": [1], "item": [item], "timestamp": times})
        pq.write_table(events, f"log/{item}.parquet", coerce_timestamps=unit)
    result = recoeval.evaluate(events="log", recs={1: [1]}, metrics="recall")
    assert result.summary.filter(metric="recall")["value"].to_list() == [1 / 2]
