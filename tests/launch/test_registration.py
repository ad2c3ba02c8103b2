"""A deployment behind a router is ready only with every planned worker."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from infersweep.core.launch import Server
from infersweep.launch.deploy import HealthCheck
from infersweep.launch.layout import Node, place, placements_of
from infersweep.launch.process import ProcessFleet, ProcessLauncher
from tests.support.launches import WEB_SERVER, job_of, python_server


@pytest.fixture
def lack():
    """What one prefill and two decode workers lack, where all servers give these pages (None is 404), else 503."""
    pages = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(503 if self.path not in pages else 404 if pages[self.path] is None else 200)
            self.end_headers()
            self.wfile.write(json.dumps(pages.get(self.path)).encode())

    def ask(registry, given):
        pages.update(given)
        servers = Server("prefill", (), gpus=1), Server("decode", (), gpus=1, replicas=2), Server("router", ())
        launch = job_of(*servers, registry=registry).launch
        node = Node("here", "127.0.0.1", lambda: web.server_port)
        *workers, router = place(placements_of(launch, 8), [node], Path())
        return HealthCheck(launch, router, workers).not_ready()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as web:
        threading.Thread(target=web.serve_forever, args=[0.02], daemon=True).start()
        yield ask
        web.shutdown()


def instances(*components):
    endpoints = ("generate", "clear_kv_blocks")
    return {"instances": [{"component": each, "endpoint": name} for each in components for name in endpoints]}


def test_dynamo_needs_every_worker_and_then_the_model(lack):
    assert (
        lack("dynamo", {"/health": {"status": "healthy"}}) == "the router has 0 of 1 prefill and 0 of 2 decode workers"
    )
    assert "1 of 1 prefill and 1 of 2 decode" in lack("dynamo", {"/health": instances("prefill", "backend", "router")})
    assert "does not serve tiny" in lack("dynamo", {"/health": instances("prefill", "backend", "tensorrt_llm")})
    assert lack("dynamo", {"/v1/models": {"data": [{"id": "tiny"}]}}) is None
    assert lack("dynamo", {"/v1/models": None}) is None


def test_a_static_router_needs_every_worker_counted_and_healthy(lack):
    stats = {"prefill_count": 0, "decode_count": 3}
    assert "0 of 1 prefill" in lack("sglang-router", {"/workers": {"stats": stats}})
    assert "HTTP 503" in lack("sglang-router", {"/workers": {"stats": stats | {"prefill_count": 1}}})
    assert lack("sglang-router", {"/health": {}}) is None


def test_workers_start_only_once_the_services_listen(context):
    service = python_server("import time; time.sleep(0.3)" + WEB_SERVER, "etcd", gpus=0, service=True)
    connect = "import os, socket; socket.create_connection(('127.0.0.1', os.environ['ETCD'])).close()"
    worker = python_server(connect + WEB_SERVER, env={"ETCD": "@@ETCD_0_PORT@@"})
    with ProcessLauncher(ProcessFleet("local")).boot(job_of(service, worker), context) as running:
        assert running.wait_ready() is None


def test_a_service_that_dies_fails_the_job_before_any_worker_starts(context):
    job = job_of(python_server("exit(4)", "etcd", gpus=0, service=True), python_server())
    with ProcessLauncher(ProcessFleet("local")).boot(job, context) as running:
        assert running.wait_ready().detail.startswith("etcd exited with code 4")
    assert not (context.folder / "server.log").exists()
