import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from infersweep.core import limits
from infersweep.core.errors import UsageError
from infersweep.core.http import ServerUrl, fetch


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response_only(302 if self.path == "/moved" else 200)
        self.send_header("Location", "/")
        self.end_headers()
        self.wfile.write(self.headers.get("Authorization", "no key").encode())


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as web:
        threading.Thread(target=web.serve_forever, args=[0.02], daemon=True).start()
        yield web
        web.shutdown()


def test_a_request_takes_no_proxy_login_or_redirect(server, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password mine\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("no_proxy", "")
    url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("http_proxy", url)  # as a proxy, it would be sent the whole URL, and answer 200
    assert fetch(f"{url}/moved").status == 302
    assert (fetch(url).text, fetch(url, api_key="k").text) == ("no key", "Bearer k")


def test_a_failure_is_returned_with_its_cause(server, monkeypatch):
    url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(limits, "HTTP_BODY_BYTES", 3)
    assert "MiB long" in str(fetch(url))
    server.shutdown()
    assert fetch(url, timeout_s=0.05).timed_out
    server.server_close()
    assert str(fetch(url)) == "no answer (Connection refused)"


def test_https_trusts_the_system_s_certificates_and_no_others(server, tmp_path, monkeypatch):
    pem = tmp_path / "own.pem"
    argv = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    subprocess.run([*argv.split(), "subjectAltName=IP:127.0.0.1", "-keyout", pem, "-out", pem], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    url = f"https://127.0.0.1:{server.server_port}"
    assert "certificate verify failed" in fetch(url).error
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    assert fetch(url).status == 200


@pytest.mark.parametrize(
    ("text", "base", "port"),
    [("box", "http://box", 80), ("https://box/a/v1/", "https://box/a", 443), ("[::1]:81", "http://[::1]:81", 81)],
)
def test_a_url_is_read_as_people_write_it(text, base, port):
    assert (ServerUrl.parse(text).base, ServerUrl.parse(text).port) == (base, port)


@pytest.mark.parametrize("text", ["http://me:hunter22@box", "http://me:hunter22", "box?key=hunter22", "a b", "ftp://a"])
def test_a_bad_url_is_refused_without_its_secret(text):
    with pytest.raises(UsageError) as refusal:
        ServerUrl.parse(text)
    assert "hunter22" not in str(refusal.value)
