from collections import Counter
from pathlib import Path

import pytest
from pytest import approx
from support import cli

import inferdyno
from inferdyno import Deployment, Study, Sweep, load_study
from inferdyno.study.cells import cells_of

REMOTE = {"a": Deployment(url="localhost:1")}


def cells(suite, **changes):
    return cells_of(load_study(Study(suite=suite, deployments=REMOTE, **changes)))


def test_the_ladder_is_the_published_protocol():
    ladder = cells("latency-ladder")
    assert [cell.shape.input_tokens for cell in ladder[:6]] == [
        2298,
        2305,
        20545,
        20553,
        31411,
        29469,
    ]
    tests = Counter(
        (
            c.cache,
            c.load.concurrency,
            c.load.requests,
            c.shape.output_tokens,
            c.shape.max_output_tokens,
        )
        for c in ladder
    )
    assert list(tests) == [
        ("cold", 1, 10, None, 512), ("warm", 1, 10, None, 512), ("cold", 1, 10, 512, None),
        ("cold", 1, 10, 1, None), ("cold", 1, 6, 512, None), ("cold", 4, 12, 512, None),
        ("cold", 8, 16, 512, None), ("cold", 16, 32, 512, None),
    ]  # fmt: skip
    assert set(tests.values()) == {6}


@pytest.mark.parametrize(
    ("suite", "shapes", "levels", "count"),
    [
        ("prefill-frontier", {(4096, 1)}, (1, 64), 7),
        ("engine-shootout", {(None, 256), (512, 128), (128, 512)}, (1, 64), 17),
        ("classify-generate", {(4000, 10), (500, 1000)}, (16, 128), 8),
        ("short-chat", {(None, 150)}, (1, 1), 5),
    ],
)
def test_the_other_suites(suite, shapes, levels, count):
    planned = cells(suite)
    assert {(c.shape.input_tokens, c.shape.output_tokens) for c in planned} == shapes
    assert (planned[0].load.level, planned[-1].load.level, len(planned)) == (*levels, count)


def test_scaling_keeps_one_token_one_and_the_waves_whole():
    small = cells("latency-ladder", scale=0.1, scale_load=0.25)
    assert {c.shape.output_tokens for c in small} == {None, 1, 51}
    assert [(c.load.concurrency, c.load.requests) for c in small[24::6]] == [(1, 6), (2, 4), (4, 8)]
    assert small[0].shape.input_tokens == 230


def test_a_printed_suite_can_be_edited_and_used():
    assert "short-chat" in cli("suite").stdout
    Path("mine.yaml").write_text(cli("suite", "prefill-frontier").stdout.replace("4096", "2048"))
    assert {c.shape.input_tokens for c in cells("mine.yaml")} == {2048}
    Path("mine.yaml").write_text(Path("mine.yaml").read_text().replace(" loads", " lods"))
    with pytest.raises(inferdyno.InputError, match=r"mine\.yaml:6: .* did you mean 'loads'"):
        cells("mine.yaml")


def test_a_studys_loads_replace_the_suites():
    assert [c.load.level for c in cells("classify-generate", loads=(Sweep(concurrency=(2,)),))] == [
        2,
        2,
    ]


@pytest.mark.parametrize("suite", sorted(inferdyno.suites().keys() - {"latency-ladder"}))
def test_each_suite_runs_scaled_down(serve, suite):
    report = inferdyno.bench(
        serve(ttft_s=0.001, gap_s=0.0005).url, suite=suite, scale=0.02, scale_load=0.05
    )
    assert report.cells
    assert all(cell.requests.ok and not cell.errors for cell in report.cells)


def test_the_ladder_pools_its_groups_by_all_tokens_over_all_time(serve):
    study = Study(
        suite="latency-ladder", scale=0.02, scale_load=0.125,
        deployments={"a": Deployment(url=serve(ttft_s=0.02, gap_s=0.001).url)},
    )  # fmt: skip
    report = inferdyno.run(study, "run")
    top = [cell for cell in report.cells if cell.cell.load.concurrency == 2]
    point = report.curves[-1].points[-1]
    assert point.output_tokens_per_s.value == approx(
        sum(c.output_tokens for c in top) / sum(c.seconds for c in top)
    )
    assert point.mean_of_groups_tokens_per_s == approx(sum(c.output_tokens_per_s for c in top) / 6)
    assert "By prompt group" in Path("run/report.html").read_text()
    assert "All prompt groups together" in cli("report", "run").stdout
