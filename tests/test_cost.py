"""The price list, and the arithmetic of cost."""

from datetime import date
from pathlib import Path

import pytest
from made_up import deployment, write_run
from support import cli, strict_json

import inferdyno
from inferdyno import ApiPrice, InputError
from inferdyno.catalog.accelerators import accelerators, kind_of
from inferdyno.cost import read_demand

P5 = 34.608


def half_a_p5():
    """100 output tokens and 10 requests a second, each of 128 tokens in."""
    hardware = {"instance": "aws/p5.48xlarge", "accelerator": "h100-sxm", "accelerators": 4}
    return write_run("run", {"a": deployment({1: 10}, tokens=10, spec={"hardware": hardware})})


def prices_in(text):
    Path("prices.csv").write_text(text, newline="")
    return inferdyno.price_list("prices.csv")


def test_every_built_in_entry_has_a_date_and_a_source():
    entries = [*inferdyno.price_list().values(), *accelerators().values()]
    assert len(entries) > 20 and all(each.date and each.source for each in entries)
    assert "months old" in cli("catalog").stdout


def test_a_share_of_an_instance_stands_beside_the_whole():
    [quote] = inferdyno.report(half_a_p5()).quotes
    assert (quote.tariff.usd_per_hour, quote.tariff.replicas_an_instance) == (P5 / 2, 2)
    assert quote.tokens_per_s_per_usd_an_hour == pytest.approx(100 / 17.304)
    assert quote.usd_per_million_output_tokens == pytest.approx(17.304 / 0.36)
    assert quote.usd_per_million_on_whole_instance == pytest.approx(P5 / 0.36)
    assert quote.usd_per_thousand_requests == pytest.approx(17.304 / 36)
    assert "4/8 of aws/p5.48xlarge" in cli("report", "run").stdout


def test_utilisation_raises_every_cost_alike():
    report = inferdyno.report(half_a_p5(), utilization=0.5)
    costs = [*report.quotes, *report.cells, *report.recommendation.standings]
    assert [each.usd_per_million_output_tokens for each in costs] == pytest.approx(
        [17.304 / 0.18] * 3
    )


@pytest.mark.parametrize(
    ("demand", "utilization", "replicas", "instances"),
    [
        ("30/s", 1, 3, 2),
        ("30.1/s", 1, 4, 2),
        ("30/s", 0.6, 5, 3),
        ("250 tokens/s", 1, 3, 2),
        ("1/day", 1, 1, 1),
    ],
)
def test_a_demand_takes_whole_replicas_on_whole_instances(demand, utilization, replicas, instances):
    fleet = inferdyno.report(half_a_p5(), demand=demand, utilization=utilization).quotes[0].fleet
    assert (fleet.replicas, fleet.instances) == (replicas, instances)
    assert fleet.usd_per_month == pytest.approx(instances * P5 * 730)


def test_break_even_counts_input_tokens_and_knows_when_it_never_comes():
    run, a_request = half_a_p5(), (128 * 10 + 10 * 50) / 1e6
    [quote] = inferdyno.report(run, demand="30/s", api_price=ApiPrice(input=10, output=50)).quotes
    assert quote.break_even.requests_a_month == pytest.approx(P5 * 730 / a_request)
    assert quote.break_even.share_of_capacity == pytest.approx(P5 / a_request / (2 * 10 * 3600))
    assert quote.fleet.api_usd_per_month == pytest.approx(30 * 3600 * 730 * a_request)
    assert "never" in cli("report", run, "--api-price", "0.1,0.4").stdout


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("50 rps", (50, False)),
        ("3,000/min", (50, False)),
        ("8.64M requests per day", (100, False)),
        ("9k output tokens/s", (9000, True)),
    ],
)
def test_a_demand_as_people_write_it(text, read):
    assert read_demand(text) == (pytest.approx(read[0]), read[1])


def test_one_measurement_is_priced_on_every_provider_with_its_accelerator():
    run = write_run(
        "run", {"a": deployment({1: 10}, spec={"hardware": {"accelerator": "rtx-4090"}})}
    )
    report = inferdyno.report(run)
    offers = [(q.tariff.instance.name, q.own) for q in report.quotes]
    assert offers == [(f"{name}/rtx-4090", False) for name in ("vast.ai", "runpod", "vultr")]
    assert report.recommendation.basis == "throughput"
    priced = inferdyno.report(run, price="runpod/rtx-4090").recommendation
    assert priced.basis == "cost" and any("over 6 months old" in each for each in priced.caveats)


@pytest.mark.parametrize(
    ("kind", "offers"), [("h100-sxm", ["aws/p5.48xlarge"]), ("h100-pcie", []), ("h100", [])]
)
def test_a_price_is_offered_only_for_a_card_that_it_is_known_to_be_for(kind, offers):
    run = write_run(
        "run",
        {"a": deployment({1: 10}, spec={"hardware": {"accelerator": kind, "accelerators": 1}})},
    )
    assert [each.tariff.instance.name for each in inferdyno.report(run).quotes] == offers
    assert inferdyno.report(run, price="lambda/h100").quotes[0].tariff.usd_per_hour == 2.8


def test_its_own_instance_does_not_take_the_place_of_one_of_five_others():
    prices_in("instance,price,gpu,gpus\n" + "".join(f"p/{n},{n},t4,1\n" for n in range(1, 9)))
    run = write_run("run", {"a": deployment({1: 10}, spec={"hardware": {"accelerator": "t4"}})})
    quotes = inferdyno.report(run, prices="prices.csv", price="p/2").quotes
    assert [each.tariff.usd_per_hour for each in quotes] == [2, 1, 3, 4, 5, 6]


def test_a_price_given_later_must_fit_what_was_measured():
    run = write_run(
        "run",
        {
            "cpu": deployment({1: 10}),
            "gpu": deployment({1: 10}, spec={"hardware": {"accelerator": "t4"}}),
        },
    )
    report = strict_json(
        cli("report", run, "--price", "1", "--price", "gpu=$3.96", "--json").stdout
    )
    assert report["cells"][1]["usd_per_million_output_tokens"] == pytest.approx(11)
    for price, cause in (
        ("cpu=g6e.2xlarge", "ran on a CPU"),
        ("gpu=g6e.2xlarge", "not t4"),
        ("gpi=1", "'gpu'"),
        ("0", "above 0"),
    ):
        done = cli("report", run, "--price", price)
        assert (done.returncode, cause in done.stderr) == (2, True)


@pytest.mark.parametrize(
    "text",
    [
        "instance,usd_per_hour,accelerator,accelerators,date\nown/box,1234.5,H100 SXM,2,2026-08\n",
        "Our prices\r\n\r\nInstance;USD per hour;GPU;GPUs;Date\r\n"
        "Own/Box;1.234,50;h100-sxm;2;31.08.2026\r\n;;;;\r\n",
        "\ufeffinstance\tprice\tgpu\tgpus\tdate\n"
        'own/box\t"$1,234.50"\tNVIDIA H100 80GB HBM3\t2.0\tAug-26\n',
    ],
)
def test_a_price_file_as_people_save_it(text):
    box = prices_in(text)["own/box"]
    assert (box.usd_per_hour, box.accelerator, box.accelerators, box.date) == (
        1234.5,
        "h100-sxm",
        2,
        "2026-08",
    )


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a;34,608", "may be 34608 or 34.6080"),
        ("a;1,5\nb;2.25", "before its decimals"),
        ("a;0", "above 0"),
        ("a;-3", "from 0 up"),
        ("a;3 EUR", "not '3 EUR'"),
        ("a;3\nA;4", "given twice"),
        ("a;3;l4", "how many"),
        ("a;3;;;01/02/2026", "2026-01 or 2026-02"),
    ],
)
def test_a_doubtful_price_is_refused_by_its_line(rows, cause):
    with pytest.raises(InputError, match=rf"prices.csv:\d: .*{cause}"):
        prices_in(f"instance;usd_per_hour;accelerator;accelerators;date\n{rows}\n")


def test_an_override_keeps_the_hardware_and_drops_the_date():
    prices_in("instance,usd_per_hour\naws/p5.48xlarge,20\n")
    tariff = inferdyno.report(half_a_p5(), prices="prices.csv").deployments[0].tariff
    assert (tariff.usd_per_hour, tariff.instance.date, tariff.instance.source) == (
        10,
        None,
        "prices.csv",
    )


def test_a_run_keeps_its_prices_and_a_new_one_measures_nothing_again(engines):
    def run(usd):
        prices_in(f"instance,usd_per_hour,date\nown/cpu,{usd},{date.today().year - 2}-01\n")
        box = engines.deployment(ttft_s=0.04) | {"hardware": {"instance": "cpu"}}
        return inferdyno.run(
            engines.study({"a": box}, cost={"prices": "prices.csv", "demand": "9/s"}), "run"
        )

    first, measured = run(2), engines.measured_requests()
    second = run(4)
    Path("prices.csv").unlink()
    assert inferdyno.report("run").quotes == second.quotes
    assert second.quotes[0].fleet.usd_per_month == 2 * first.quotes[0].fleet.usd_per_month
    assert (engines.measured_requests(), second.quotes[0].tariff.months_old >= 24) == (
        measured,
        True,
    )


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("hardware: {instance: aws/p5.48xlarg}", "did you mean 'aws/p5.48xlarge'"),
        ("hardware: {instance: rtx-4090}", "may be runpod/rtx-4090 or"),
        ("hardware: {instance: aws/g6e.2xlarge, accelerators: 2}", "has 1 × l40s, and not 2"),
        ("hardware: {instance: aws/g6e.2xlarge, accelerator: h100}", "has l40s, and not h100"),
        ("hardware: {instance: aws/g6e.2xlarge}, price: {usd_per_hour: 1}", "drop one"),
    ],
)
def test_a_study_names_what_is_wrong_with_an_instance(keys, cause):
    Path("s.yaml").write_text(
        f"suite: short-chat\ndeployments:\n  a: {{url: 'localhost:1', {keys}}}\n"
    )
    with pytest.raises(InputError, match=rf"s.yaml:3: .*{cause}"):
        inferdyno.load_study("s.yaml")


def test_a_server_that_does_not_say_pays_for_its_whole_instance(serve):
    url = serve(ttft_s=0.02).url
    for count, usd in ((None, P5), (2, P5 / 4)):
        report = inferdyno.bench(
            url, requests=2, output_tokens=2, instance="p5.48xlarge", accelerators=count
        )
        assert (report.ok, report.deployments[0].tariff.usd_per_hour) == (True, usd)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("NVIDIA H100 80GB HBM3", "h100-sxm"),
        ("NVIDIA-H100-PCIe", "h100-pcie"),
        ("H100", "h100"),
        ("NVIDIA H100 NVL", "h100-nvl"),
        ("NVIDIA A100-SXM4-40GB", "a100-40gb-sxm"),
        ("NVIDIA GeForce RTX 5090", "rtx-5090"),
        ("Tesla T4", "t4"),
        ("NVIDIA L4", "l4"),
        ("NVIDIA H200", "h200-sxm"),
        ("AMD Instinct MI300X", "mi300x"),
        ("TPU v6e", "tpu-v6e"),
    ],
)
def test_an_accelerator_by_any_of_its_names(name, kind):
    assert kind_of(name) == kind
