"""`report` and `verify` read only the folder, and notice any change to it."""

import random
import shutil
from pathlib import Path

import pytest
from made_up import deployment, write_run
from support import TESTS, cli, strict_json

import inferdyno

HOSTILE = "<script>document.title='x'</script>[bold]\x1b]0;title\x07"


@pytest.fixture
def run(engines):
    return inferdyno.run(engines.study({"a": engines.deployment(price=1, ttft_s=0.05)}), "run")


def test_every_figure_is_rebuilt_from_a_moved_folder(run):
    shutil.move("run", "elsewhere")
    assert inferdyno.report("elsewhere").cells == run.cells


def test_any_changed_byte_is_found(run):
    rng = random.Random(0)
    for path in [Path("run/manifest.json")] * 50 + [*Path("run").glob("*/*")] * 5:
        if original := path.read_bytes():
            changed = bytearray(original)
            changed[rng.randrange(len(changed))] ^= 1 << rng.randrange(8)
            path.write_bytes(changed)
            [problem] = inferdyno.verify("run").problems
            assert path.name in problem
            path.write_bytes(original)
    assert inferdyno.verify("run").ok


def test_a_missing_request_is_found_and_its_cell_gives_no_figures(run):
    path = next(Path("run/samples").glob("*c1.jsonl"))
    path.write_text(path.read_text().partition("\n")[2])
    done = cli("verify", "run")
    assert (done.returncode, "has 7 lines, and should have 8" in done.stdout) == (1, True)
    damaged, sound = inferdyno.report("run").cells
    assert (damaged.eligible, damaged.ttft_ms, sound) == (False, None, run.cells[1])


@pytest.mark.parametrize("damaged", ["[1.000,", "[[1],0,", '["]",0,'])
def test_damaged_gaps_give_no_figures(damaged):
    path = write_run("run", {"a": deployment({1: 100})}) / "samples/0-1-1.jsonl"
    path.write_text(path.read_text().replace("[10000,", damaged, 1))
    [cell] = inferdyno.report("run").cells
    assert (cell.eligible, cell.itl_ms, path.name in cell.checks[0].reason) == (False, None, True)


def test_several_runs_are_compared_and_a_damaged_one_is_named(serve):
    for name, ttft_s in (("old", 0.2), ("new", 0.05), ("broken", 0)):
        inferdyno.bench(serve(ttft_s=ttft_s).url, requests=5, output_tokens=2, out=f"runs/{name}")
    Path("runs/broken/manifest.json").write_text("{")
    report = strict_json(cli("report", "runs", "--json").stdout)
    assert report["recommendation"]["deployments"] == ["new/endpoint"]
    assert "runs/broken" in report["unreadable"][0]
    assert "Nothing qualifies" in cli("report", "runs", "--slo", "ttft_p95=1ms").stdout


def test_a_newer_format_says_to_upgrade():
    Path("manifest.json").write_text('{"format": 2}')
    with pytest.raises(inferdyno.DamagedRunError, match="upgrade inferdyno"):
        inferdyno.report(".")


@pytest.mark.parametrize(
    "arguments",
    ["report nowhere", "verify nowhere", "report run -o a.pdf", "report run -o run/manifest.json"],
)
def test_bad_input(run, arguments):
    assert cli(*arguments.split()).returncode == 2
    assert inferdyno.verify("run").ok


def test_names_stay_text(engines):
    done = cli(
        "run",
        engines.study({HOSTILE: engines.deployment(), "../b": engines.deployment()}),
        "--out",
        "run",
    )
    assert "</script>[bold]" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr
    assert "<script>document" not in Path("run/report.html").read_text()
    assert len(list(Path("run/logs").iterdir())) == 2


def test_a_run_of_format_1_opens_whole():
    folder = TESTS / "stored/format-1"
    report = inferdyno.report(folder)
    assert inferdyno.verify(folder).ok and report.recommendation.deployments == ["cheap"]
    assert [cell.ttft_ms.mean for cell in report.cells] == pytest.approx([10.424375, 10.398])
    assert report.cells[0].output_tokens_per_s == pytest.approx(113.23025)
    assert report.cells[0].server and [task.items for task in report.quality] == [2, 2]
    assert "--parallel" in report.deployments[1].launch.command
