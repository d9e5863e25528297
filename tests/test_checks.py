import pytest
from support import cell_with, request

from inferdyno.checks import run_checks
from inferdyno.checks.evidence import Evidence
from inferdyno.host import observe_host
from inferdyno.metrics.columns import to_columns
from inferdyno.metrics.summary import summarize
from inferdyno.records import CellRecord, ClientRecord, LaunchRecord, StoredFile
from inferdyno.spec import Deployment


def checks_of(samples, cell=None, **client):
    cell, columns, file = cell or cell_with(), to_columns([samples]), StoredFile(path="")
    record = CellRecord(
        cell=cell,
        fingerprint="",
        launch=0,
        started="",
        samples=file,
        unmeasured=file,
        framing_tokens=30,
    )
    usual = {"clock": "kernel", "cpu_share": 0.1, "cpu_s": 1, "loop_lag_p99_us": 100}
    summary = summarize(columns, cell, {})
    launch = LaunchRecord(started="", host=observe_host(), inferdyno="")
    client = ClientRecord(**usual | client)
    found = run_checks(Evidence(Deployment(), launch, record, client, columns, summary, None, []))
    return {check.name: check for check in found}


def series(every_ms=200, **changes):
    return [request(n, sent_ms=every_ms * n, **changes) for n in range(20)]


def test_a_sound_cell_passes_all_that_its_samples_can_prove():
    others = {
        name: c.verdict
        for name, c in checks_of(series(cached_tokens=24)).items()
        if c.verdict != "pass"
    }
    assert others == dict.fromkeys(
        ("healthy", "counts_agree", "build_recorded", "loopback_only"), "unproved"
    )


@pytest.mark.parametrize("lost", [0, 7, 19])
def test_a_missing_request_fails(lost):
    samples = [each for each in series() if each.index != lost]
    assert checks_of(samples, cell_with(concurrency=1, requests=20))["complete"].verdict == "fail"


@pytest.mark.parametrize(
    ("name", "samples", "cell", "client"),
    [
        ("load_reached", series(), cell_with(concurrency=2), {}),
        ("load_reached", series(every_ms=250), None, {}),
        (
            "load_reached",
            [request(n, 60 * n, due_us=50_000 * n) for n in range(20)],
            cell_with(rate=20),
            {},
        ),
        ("client_kept_up", series(), None, {"cpu_share": 0.99}),
        ("client_kept_up", series(read_lag_us=30_000), None, {}),
        ("client_kept_up", series(gaps_us=[20_000] * 4), None, {"loop_lag_p99_us": 25_000}),
    ],
)
def test_a_cell_that_the_client_limited_fails_and_names_the_remedy(name, samples, cell, client):
    check = checks_of(samples, cell, **client)[name]
    assert check.verdict == "fail"
    assert "--workers" in check.remedy


def test_a_servers_bundles_are_not_blamed_on_the_client():
    assert checks_of(series(gaps_us=[20_000] * 5))["client_kept_up"].verdict == "pass"


@pytest.mark.parametrize(
    ("cache", "prompt", "cached", "verdict"),
    [
        ("cold", 1000, None, "unproved"),
        ("cold", 1000, 24, "pass"),
        ("cold", 1000, 512, "fail"),
        ("warm", 1000, 896, "pass"),
        ("warm", 1000, 24, "fail"),
        ("warm", 100, 0, "fail"),
    ],
)
def test_cache_state(cache, prompt, cached, verdict):
    samples = series(input_tokens=prompt, cached_tokens=cached)
    assert checks_of(samples, cell_with(cache))["cache_state"].verdict == verdict
