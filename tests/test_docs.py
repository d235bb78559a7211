"""Runs each page's examples in order. A `text` block contains lines that the preceding example prints."""

import importlib
import re
import shlex
import shutil

import duckdb
import pytest
from support import FIXTURES, ROOT, write_file

import recoeval
from recoeval.demo.files import write_demo
from recoeval.metrics import all_metrics, registry

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def extract_code_blocks(page):
    """Return the language, the optional file name and the text of each fenced block of `page`."""
    return re.findall(r"^```(\w+)(?: file=(\S+))?\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def extract_anchors(page):
    """Return the anchors that GitHub gives the headings of `page`."""
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture
def isolated_process_state(monkeypatch, tmp_path):
    """Let the examples import the files that they write, and forget the metrics that they register."""
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_METRICS", dict(registry._METRICS))


@pytest.fixture(scope="module")
def demo_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("docs") / "recoeval-demo"
    write_demo(directory)
    return directory


@pytest.mark.usefixtures("isolated_process_state")
@pytest.mark.parametrize("page", [page for page in PAGES if extract_code_blocks(page)], ids=lambda page: page.name)
def test_examples(page, demo_directory, capsys, cli_in_process):
    shutil.copytree(FIXTURES, "fixtures")
    shutil.copytree(demo_directory, "recoeval-demo")
    output = ""
    for language, name, text in extract_code_blocks(page):
        if name:
            write_file(name, text)
        elif language == "python":
            importlib.invalidate_caches()
            exec(text, {"__name__": "__main__"})
            output = capsys.readouterr().out
        elif language == "sh":
            # The integration tests and CI cover the installation and make commands.
            for line in (line for line in text.replace("\\\n", "").splitlines() if line.startswith("recoeval")):
                exit_code = int(line.partition("# exits ")[2] or 0)
                output = cli_in_process(*shlex.split(line, comments=True)[1:], code=exit_code).stdout
        elif language == "sql":
            shutil.copytree(FIXTURES / "stored-run-v1", "store")
            assert duckdb.sql(text).fetchall()
        elif language == "text":
            assert {line.strip() for line in text.splitlines()} - {"...", ""} <= {
                line.strip() for line in output.splitlines()
            }


def test_documented_layouts_give_the_same_result():
    blocks = extract_code_blocks(ROOT / "docs/reference/inputs.md")
    files = [write_file(name, text) for _, name, text in blocks if name]
    result = recoeval.evaluate(events=FIXTURES / "shop/events.csv", recs=files, generated_at="2026-03-02", window="7d")
    assert result.summary.filter(metric="mrr")["value"].to_list() == [3 / 8] * 8


def test_metrics_page_matches_the_registry():
    text = (ROOT / "docs/reference/metrics.md").read_text(encoding="utf-8")
    metrics = [metric for metric in all_metrics() if metric.formula.__module__.startswith("recoeval")]
    for metric in metrics:
        assert f"| `{metric.name}` | {metric.meaning} |" in text

    def find_exceptions(rule):
        return set(re.findall(r"`(\w+)`", re.search(rf"{rule}, except for([^.]+)", text)[1]))

    assert find_exceptions("Higher is better") == {metric.name for metric in metrics if not metric.higher_is_better}
    assert find_exceptions("a mean over users") == {metric.name for metric in metrics if not metric.per_user}


def test_python_reference_lists_every_public_name():
    documented_names = re.findall(r":: (\w+)", (ROOT / "docs/reference/python.inc").read_text(encoding="utf-8"))
    assert set(recoeval.__all__) - set(documented_names) == {"__version__"}


def test_links_and_source_comments_name_existing_pages():
    """`make docs` checks only the links of the site's pages."""
    for page in (ROOT / "README.md", FIXTURES / "README.md"):
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists()
            assert not anchor or anchor in extract_anchors(page.parent / target)
    for source_file in (*ROOT.glob("recoeval/**/*.py"), *ROOT.glob("pipelines/*.*")):
        for target in re.findall(r"docs/[\w/-]+\.md", source_file.read_text(encoding="utf-8")):
            assert (ROOT / target).exists(), source_file
