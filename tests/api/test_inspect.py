"""The read specification of one input, and the job-file lines that pin it."""

import json
from dataclasses import replace

import pytest
from inputs_support import (
    DAY,
)
from support import (
    SHOP,
    V1,
    assert_matches_v1,
    build_recommendations,
    write_file,
)

import recoeval


def test_inspect_reports_spec_rows_and_unused_columns(cli_in_process):
    text = "Export\n\nUser ID;Item ID;Timestamp;Stars;Campaign\n1;7;25.03.2026 10:00;4,5;a\n2;8;26.03.2026 11:00;3;b\n"
    result = json.loads(
        cli_in_process("inspect", write_file("events.csv", text), "--as", "events", "--format", "json").stdout
    )
    expected = {"delimiter": ";", "header_row": 3, "time_format": "%d.%m.%Y %H:%M", "decimal_mark": ","}
    assert result["spec"].items() >= expected.items()
    assert result["spec"]["columns"] == {"user": "User ID", "item": "Item ID", "time": "Timestamp", "rating": "Stars"}
    assert (result["unused_columns"], result["row_count"]) == (["Campaign"], 2)
    assert result["rows"][0]["rating"] == 4.5


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (build_recommendations(V1).write_csv(separator="\t"), {}),
        (build_recommendations(V1).write_csv(include_header=False), {"recs_header": "user,item,rank"}),
        ("".join(f"{user} {' '.join(map(str, V1[user]))}\n" for user in V1), {"recs_header": "user,items"}),
        ("user,items\n" + "".join(f"{user},{':0.5 '.join(map(str, V1[user]))}:0.5\n" for user in V1), {}),
        ("user,r1,r2,r3\n" + "".join(f"{user},{','.join(map(str, V1[user]))}\n" for user in V1), {}),
        ("".join(json.dumps({"user": user, "recs": [{"sku": item} for item in V1[user]]}) + "\n" for user in V1), {}),
        ("".join(f"{user} Q0 {item} 0 {-rank} x\n" for user, item, rank in build_recommendations(V1).rows()), {}),
        (json.dumps(V1), {}),
    ],
    ids=["long", "headerless", "item lines", "packed", "wide", "records", "trec", "object"],
)
def test_job_file_lines_reproduce_the_spec(text, options):
    events = recoeval.inspect(SHOP / "events.csv", kind="events")
    recommendations = recoeval.inspect(write_file("v1.0.txt", text), kind="recs", **options)
    assert recommendations.metadata.row_count == 12
    assert "First 5 of 12 rows" in repr(recommendations)
    lines = ['generated_at = "{date}"', 'window = "7d"', "k = 3", 'store = "runs"']
    lines += events.metadata.job_file_lines + recommendations.metadata.job_file_lines
    result = recoeval.run(write_file("job.toml", "\n".join(lines)), date=DAY)
    assert_matches_v1(result)
    pinned_spec = result.metadata.inputs[1].spec
    assert replace(pinned_spec, columns={}) == replace(recommendations.metadata.spec, columns={})


@pytest.mark.parametrize(("entry", "message"), [('sheet = "a"', "has no path"), ('path = "a"\nk = 1', "key of v1")])
def test_invalid_input_table_in_job_file(entry, message):
    path = write_file("job.toml", f'events = "a"\nk = 3\nstore = "runs"\n[recs.v1]\n{entry}')
    with pytest.raises(recoeval.UsageError, match=message):
        recoeval.run(path, date=DAY)
