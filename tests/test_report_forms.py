"""Every form of a report comes from one model, and keeps names as text."""

import csv
from pathlib import Path

import pytest
from browser import CHROMIUM, open_browser
from made_up import FAILED, deployment, write_run
from markdown_it import MarkdownIt
from support import cli, strict_json

import inferdyno

HOSTILE = (
    "=1+1</title></svg><script>document.title='x'</script>|**b** [a](b) ![c](d)\x1b]0;t\x07\n# h"
)
SLO = {"ttft_p95": 0.5}
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")


def study_of(count, first="d0"):
    def candidate(number):
        spec = {"hardware": {"instance": "aws/g6e.2xlarge", "accelerator": "l40s"}, "model": first}
        ttft_ms = {slots: (50 + 20 * number) * (1 + slots**2 / 40) for slots in (1, 4, 16)}
        groups = {"short": 1, first: 2}
        return deployment(ttft_ms, spec=spec, noise=0.1, waves=4, watched=True, groups=groups)

    return write_run("run", {f"d{n}" if n else first: candidate(n) for n in range(count)}, SLO)


def saved(run, ending):
    inferdyno.save_report(inferdyno.report(run), path := Path(f"report.{ending}").absolute())
    return path


@pytest.fixture(scope="module")
def browser():
    with open_browser() as browser:
        yield browser


def opened(browser, path, **options):
    tab, trouble = browser.new_page(**options), []
    tab.on("request", lambda request: trouble.append(request.url))
    tab.on("console", lambda message: trouble.append(message.text))
    tab.on("pageerror", trouble.append)
    tab.goto(path.as_uri())
    assert trouble == [path.as_uri()]
    return tab


def test_every_form_has_the_same_figures():
    parquet = pytest.importorskip("pyarrow.parquet")
    files = [
        part
        for ending in ("html", "md", "csv", "json", "parquet")
        for part in ("-o", f"r.{ending}")
    ]
    assert cli("report", study_of(2), *files).returncode == 0
    report = strict_json(Path("r.json").read_text())
    rates = [each["output_tokens_per_s"] for each in report["cells"]]
    rates += [
        p["output_tokens_per_s"]["value"] for each in report["curves"] for p in each["points"]
    ]
    with Path("r.csv").open() as file:
        assert [float(row["output_tokens_per_s"]) for row in csv.DictReader(file)] == rates
    assert parquet.read_table("r.parquet")["output_tokens_per_s"].to_pylist() == rates
    best = report["recommendation"]["standings"][0]
    for text in (Path("r.html").read_text(), Path("r.md").read_text(), cli("report", "run").stdout):
        assert f"{best['output_tokens_per_s']['value']:,.1f}" in text and "Ship d0" in text
    assert "sketch" not in report["cells"][0]


def test_names_stay_text_in_markdown_a_spreadsheet_and_the_terminal():
    run = study_of(2, HOSTILE)
    page = MarkdownIt("commonmark").enable("table").render(saved(run, "md").read_text())
    assert not any(markup in page for markup in ("<script", "<a ", "<img", "<strong>b<", "<h1>h"))
    assert '<td style="text-align:right">1</td>\n<td>=1+1&lt;/title&gt;' in page
    with saved(run, "csv").open() as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert any(cell.startswith("'=1+1") for cell in cells) and not any(
        c.startswith("=") for c in cells
    )
    assert "\x1b" not in cli("report", run).stdout


def test_kept_summaries_change_no_figure():
    kept = inferdyno.report(study_of(2))
    for path in Path("run/summaries").iterdir():
        path.write_text("{}\n")
    assert inferdyno.report("run") == kept
    assert not inferdyno.verify("run").ok


@needs_chromium
@pytest.mark.parametrize("count", [2, 30])
def test_the_page_fits_every_screen_and_asks_for_nothing(browser, count):
    path, papers = saved(study_of(count), "html"), set()
    for width, scheme in ((1280, "light"), (375, "dark")):
        tab = opened(browser, path, viewport={"width": width, "height": 800}, color_scheme=scheme)
        assert tab.evaluate("document.documentElement.scrollWidth") == width
        assert tab.locator("h2").first.inner_text().startswith("Ship d0")
        papers.add(tab.evaluate("getComputedStyle(document.body).backgroundColor"))
    tab.emulate_media(media="print")
    assert tab.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    assert (
        len(papers) == 2
        and tab.locator("#charts .ring").count()
        and tab.locator("#charts .rule").count()
    )
    assert {"KV cache in use, %", "GPU load, %"} <= set(
        tab.locator("#timelines section text").all_text_contents()
    )


@needs_chromium
def test_names_stay_text_in_the_page(browser):
    tab = opened(browser, saved(study_of(2, HOSTILE), "html"))
    assert (tab.title(), tab.locator("script").count()) == ("run · inferdyno", 1)
    assert "</svg><script>" in tab.locator("h2").first.inner_text()


@needs_chromium
def test_the_registry_filters_and_sorts_and_names_what_is_damaged(browser):
    for number, ttft_ms in enumerate((900, 80, 1500, 20, 50)):
        spec = {
            "model": "big" if number < 4 else "small",
            "settings": {"max_sequences": 8 + number},
        }
        checks = {"checks": [FAILED]} if number == 3 else {}
        write_run(f"runs/r{number}", {"d": deployment({1: ttft_ms}, spec=spec, **checks)})
    Path("runs/bad").mkdir()
    Path("runs/bad/manifest.json").write_text("{")
    tab = opened(browser, saved("runs", "html"))

    def shown():
        return tab.locator("#registry tbody tr:visible td:first-child").all_text_contents()

    assert "runs/bad" in tab.locator("li.bad").first.inner_text()
    for order in ("3102", "2013"):
        tab.locator("#registry th", has_text="TTFT").first.click()
        assert shown()[:4] == [f"r{n}/d" for n in order]
    tab.get_by_label("frontier only").check()
    assert shown() == ["r1/d", "r4/d"]
    tab.get_by_label("frontier only").uncheck()
    tab.get_by_label("Filter").fill("BIG max_sequences=10")
    assert shown() == ["r2/d"]


def test_the_terminal_shows_each_figure_that_a_target_judged():
    slo = {"ttft_p95": 0.5, "e2e_p99": 0.15}
    shown = cli("report", write_run("run", {"d": deployment({1: 100}, waves=100)}, slo)).stdout
    assert "200* missed" in " ".join(shown.split()) and "for a p99, which needs 299" in shown
