"""Workers on other machines: their clocks differ, and Ray places them."""

import os
import subprocess
import sys
import time

import msgspec
import pytest
from support import CONFINED, TESTS, can_confine, stored_samples

import inferdyno
from inferdyno.engines.dialect import GUESSES
from inferdyno.load.route import route_to
from inferdyno.measuring import messages
from inferdyno.measuring.crew import Crew
from inferdyno.measuring.links import ProcessLink
from inferdyno.spec import Client, Load, Shape
from inferdyno.workloads.draft import Ruler
from inferdyno.workloads.series import Series


class DistantLink(ProcessLink):
    """A real worker, behind a slow line, whose clock seems `offset_us` ahead."""

    def __init__(self, offset_us, host=None):
        super().__init__()
        self.offset_us, self.host = offset_us, host

    def send(self, payload):
        time.sleep(0.002)
        message = messages.decode_to_worker(payload)
        if isinstance(message, messages.Start):
            message.origin_us -= self.offset_us
        super().send(messages.encode(message))

    def receive(self):
        message = messages.decode_from_worker(super().receive())
        time.sleep(0.002)
        if isinstance(message, messages.Pong):
            message.monotonic_us += self.offset_us
            message.host = self.host or message.host
        return messages.encode(message)


def run_on(links, server):
    job = messages.Job(
        endpoint=messages.Endpoint(route=route_to(server.url), model="m", dialect=GUESSES[0]),
        prompts=Series(shape=Shape(output_tokens=2), rulers=(Ruler(),)),
        load=Load(rate=5, arrivals="constant", requests=4),
        idle_timeout_s=30,
        workers=len(links),
    )
    crew, lines = Crew(Client(), links), []
    try:
        record = crew.run(job, lambda batch: lines.extend(batch.lines.splitlines()))
    finally:
        crew.close()
    return record, [msgspec.json.decode(line) for line in lines]


def test_workers_whose_clocks_are_hours_apart_keep_one_schedule(serve):
    server = serve()
    record, samples = run_on([DistantLink(-7200 * 10**6), DistantLink(3 * 10**6)], server)
    assert [each["index"] for each in samples] == [0, 1, 2, 3]
    assert [round((each.at - server.seen[0].at) * 5) for each in server.seen] == [0, 1, 2, 3]
    assert record.clock_doubt_us >= 4000


def test_a_worker_elsewhere_is_not_aimed_at_its_own_loopback(serve):
    server = serve()
    with pytest.raises(inferdyno.InputError, match="loopback"):
        run_on([DistantLink(0, host="node-2")], server)
    assert not server.seen


# Ray opens ports on every interface and asks cloud metadata addresses, whatever its settings.
@pytest.mark.skipif(not can_confine(), reason="needs unshare, ip and the right to make a namespace")
def test_a_two_node_ray_cluster(tmp_path):
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    env = os.environ | {
        "HOME": str(tmp_path),
        "PYTHONPATH": str(TESTS),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    command = [*CONFINED, sys.executable, TESTS / "servers/ray_cluster.py"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    for name in ("open", "closed"):
        [cell] = inferdyno.report(name).cells
        assert (cell.requests.ok, cell.client.workers) == (21, 2), done.stderr
        assert sorted(each["index"] for each in stored_samples(name)) == list(range(21))
    assert all(each["due_us"] == 20_000 * each["index"] for each in stored_samples("open"))
    assert "3 workers need a CPU each, and the Ray cluster has 2" in done.stderr
