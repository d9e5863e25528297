"""URLs, TLS, proxies, IPv6, headers and body fields. No name here is ever looked up."""

import base64
import os
import socket
import ssl

import pytest
import trustme
from servers.proxy import Proxy
from support import all_text_in, cli

import inferdyno
from inferdyno import InputError
from inferdyno.load.route import route_to

SMALL = {"requests": 3, "output_tokens": 4, "warmup": 0}


@pytest.fixture(autouse=True)
def without_the_machines_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def tls(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1", "model.test").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return context


@pytest.mark.parametrize(
    ("written", "root"),
    [
        ("localhost:8000", "http://localhost:8000/v1"),
        (" HTTP://localhost:8000/v1/ ", "http://localhost:8000/v1"),
        ("https://a.test/v1/chat/completions", "https://a.test/v1"),
        ("https://a.test/team one", "https://a.test/team%20one/v1"),
        ("https://a.test/v1beta/openai/", "https://a.test/v1beta/openai"),
        ("https://a.test/deployments/m/chat/completions?v=1", "https://a.test/deployments/m"),
        ("[::1]:8000", "http://[::1]:8000/v1"),
    ],
)
def test_urls_as_people_write_them(written, root):
    assert route_to(written).url == root


@pytest.mark.parametrize(
    "url", ["", "ftp://a.test", "a.test:port", "http://me:hunter2@a.test", "[::1"]
)
def test_a_bad_url_is_refused_without_repeating_a_password(url):
    with pytest.raises(InputError, match="URL") as refusal:
        route_to(url)
    assert "hunter2" not in str(refusal.value)


def test_tls_with_a_private_authority_and_a_long_prompt(serve, tls):
    server = serve(tls=tls)
    [cell] = inferdyno.bench(server.url, ca_bundle="ca.pem", input_tokens=500_000, **SMALL).cells
    assert (cell.requests.ok, cell.input_tokens) == (3, 1_500_000)
    assert len({each.port for each in server.measured}) == 1


def test_tls_is_verified_by_default(serve, tls):
    server = serve(tls=tls)
    [cell] = inferdyno.bench(server.url, model="m", **SMALL).cells
    assert (cell.errors, server.seen) == ({"tls_error": 3}, [])
    assert "certificate verify failed" in cell.error_messages["tls_error"]


def test_the_certificate_must_name_the_host(serve, tls):
    url = f"https://localhost:{serve(tls=tls).port}"
    assert inferdyno.bench(url, model="m", ca_bundle="ca.pem", **SMALL).cells[0].errors == {
        "tls_error": 3
    }


def test_ipv6(serve):
    try:
        server = serve(host="::1")
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    assert inferdyno.bench(server.url, **SMALL).cells[0].requests.ok == 3
    assert server.seen[0].headers["host"] == f"[::1]:{server.port}"


@pytest.mark.parametrize(
    ("scheme", "opening"),
    [("http", "POST http://model.test/v1/"), ("https", "CONNECT model.test:443")],
)
def test_a_proxy_is_used_and_recorded_without_its_password(
    scheme, opening, serve, in_background, tls, monkeypatch
):
    proxy = in_background(Proxy(serve(tls=tls if scheme == "https" else None).port))
    monkeypatch.setenv(f"{scheme.upper()}_PROXY", f"http://me:hunter2@{proxy.address}")
    report = inferdyno.bench(f"{scheme}://model.test", ca_bundle="ca.pem", out="run", **SMALL)
    assert report.cells[0].requests.ok == 3
    assert any(head.startswith(opening) for head in proxy.heads)
    assert base64.b64encode(b"me:hunter2").decode() in proxy.heads[-1]
    assert report.deployments[0].launches[0].proxy == f"http://{proxy.address}"
    assert "hunter2" not in all_text_in("run")


def test_a_proxys_refusal_is_reported(in_background, monkeypatch):
    monkeypatch.setenv("https_proxy", in_background(Proxy(0, refuse=True)).address)
    [cell] = inferdyno.bench("https://model.test", model="m", **SMALL).cells
    assert "407" in cell.error_messages["connect_failed"]


def test_loopback_launched_engines_and_no_proxy_bypass_the_proxy(
    serve, in_background, engines, monkeypatch
):
    proxy = in_background(Proxy(0, refuse=True))
    monkeypatch.setenv("ALL_PROXY", proxy.address)
    monkeypatch.setenv("HTTP_PROXY", proxy.address)
    monkeypatch.setenv("NO_PROXY", ".inside.test")
    assert inferdyno.bench(f"localhost:{serve().port}", **SMALL).cells[0].requests.ok == 3
    assert inferdyno.run(engines.study({"a": engines.deployment()})).cells[0].requests.ok == 8
    assert (proxy.heads, route_to("gpu.inside.test").proxy) == ([], None)
    assert route_to("gpu.outside.test").proxy


def test_extra_headers_and_fields_are_sent_and_header_values_not_stored(serve, monkeypatch):
    server = serve()
    monkeypatch.setenv("TENANT", "tenant-4711")
    done = cli(
        "bench", f"{server.url}/v1?api-version=2&key=hunter2", "--requests", 1, "--out", "run",
        "--header", "X-Tenant: ${TENANT}", "--header", "X-Pass: open-sesame",
        "--extra-body", '{"top_k": 5, "temperature": null}',
    )  # fmt: skip
    last = server.seen[-1]
    assert last.path == "/v1/chat/completions?api-version=2&key=hunter2"
    assert (last.headers["x-tenant"], last.body["top_k"]) == ("tenant-4711", 5)
    assert "temperature" not in last.body
    for secret in ("tenant-4711", "open-sesame", "hunter2"):
        assert secret not in done.stdout + done.stderr + all_text_in("run")


def test_a_key_is_sent_only_when_its_variable_is_named(serve, monkeypatch):
    server = serve()
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test\n")
    inferdyno.bench(server.url, **SMALL)
    assert not any("authorization" in each.headers for each in server.seen)
    inferdyno.bench(server.url, api_key_env="OPENAI_API_KEY", **SMALL)
    assert server.seen[-1].headers["authorization"] == "Bearer sk-test"


@pytest.mark.parametrize(
    "options",
    [
        {"headers": {"X-A": "1\r\nX-B: 2"}},
        {"headers": {"Content-Length": "1"}},
        {"extra_body": {"n": 4}},
        {"api_key_env": "sk-the-key-itself"},
    ],
)
def test_what_would_break_a_request_is_refused(serve, options):
    server = serve()
    with pytest.raises(InputError) as refusal:
        inferdyno.bench(server.url, **options)
    assert (server.seen, "sk-the" in str(refusal.value)) == ([], False)


def test_nothing_listening(tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(InputError, match="does not answer"):
            inferdyno.bench(url)
        assert not list(tmp_path.glob("inferdyno-runs/*"))
        assert inferdyno.bench(url, model="m", requests=99).cells[0].errors == {
            "connect_failed": 10
        }
