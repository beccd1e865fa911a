"""Follows `docs/guides/kubernetes.md`, with local processes in place of pods."""

import base64
import json
import os
import time
from collections import Counter

import pytest

import rules
from cluster import Cluster
from common import PATIENCE_SECONDS, ROOT, wait_for
from guide import Guide
from helm import render
from topics import Topic

JOB_SECTIONS = ["One job", "Running commands", "Upgrades", "Without a restart", "Stopping"]
CLUSTER_SECTIONS = ["A cluster", "Upgrading a cluster"]
HOUR = 3_600_000


@pytest.fixture
def cluster():
    cluster = Cluster()
    yield cluster
    cluster.close()


@pytest.fixture
def guide(cluster, tmp_path):
    guide = Guide("kubernetes.md", tmp_path, cluster.run)
    guide.follow("Secrets")
    return guide


def scrape(pod):
    status, metrics = pod.get("/metrics", token=pod.token)
    assert status == 200
    return metrics


def test_every_section_with_commands_is_followed(guide):
    # The image cannot be built without a container runtime.
    assert list(guide.sections) == ["The image", "Secrets", *JOB_SECTIONS, *CLUSTER_SECTIONS]


def test_one_job(guide, cluster):
    orders, totals = Topic("orders", 2), Topic("totals")

    def order(*cents):
        orders.write({"customer": "ada", "cents": each} for each in cents)

    def total():
        return [row["total"] for row in totals.read()[-1:]]

    order(500, -100)
    guide.follow("One job")
    wait_for(total, [400])
    first = cluster.pods["spend-0"]
    if os.geteuid() == 0:
        assert first.path("/var/lib/tidemill/jobs/spend").stat().st_uid == 10001
    assert first.get("/metrics")[0] == 401
    for host in ["localhost", "spend", "spend.default.svc", "spend-0.spend.default"]:
        assert first.get("/api/status", host, first.token)[0] == 200
    assert first.get("/", "spend.default.svc.cluster.local", first.token)[0] == 200
    assert first.get("/api/status", "elsewhere.test", first.token)[0] == 403
    wait_for(
        lambda: rules.missing_from(scrape(first)), {"tidemill_tasks", "tidemill_source_lag_bytes"}
    )

    # This is what `kubectl scale` would start on the same node.
    second = cluster.start_pod("spend", 1)
    assert second.process.wait(PATIENCE_SECONDS) == 1
    assert "already running" in second.log()

    guide.follow("Running commands")
    guide.follow("Upgrades")
    assert first.process.returncode == 0
    order(-7, 200_000)
    wait_for(total, [200_400])

    guide.follow("Without a restart")
    assert "is upgraded" not in cluster.pods["spend-0"].log()
    order(300_000, 1)
    wait_for(total, [200_401])

    guide.follow("Stopping")
    paused = cluster.pods["spend-0"]
    assert paused.get("/healthz")[0] == 0
    paused.exec("tidemill", "state", "verify", "s3://tidemill/savepoints/spend-stopped")
    paused.stop()


def test_a_cluster(guide, cluster):
    payments, hours = Topic("payments", 4), Topic("hours")
    expected = Counter()
    # A sink refuses results that are older than its topic's retention.
    yesterday = int(time.time()) // 3600 - 24

    def pay(hour):
        """Closes the hour before, and leaves this one open."""
        records = [
            {"shop": f"shop-{n % 7}", "cents": n, "ts": (yesterday + hour) * HOUR + n * 1000}
            for n in range(100)
        ]
        payments.write(records)
        closed = sorted((*window, cents) for window, cents in expected.items())
        for record in records:
            expected[record["shop"], record["ts"] // HOUR * HOUR] += record["cents"]
        return closed

    def results():
        return sorted((row["key"], row["start"], row["cents"]) for row in hours.read())

    def running_tasks():
        line = 'tidemill_tasks{phase="running"} 2\n'
        return [line in scrape(pod) for pod in cluster.pods.values()]

    pay(0)
    guide.follow("A cluster")
    wait_for(running_tasks, [True, True])
    wait_for(results, pay(1))
    old = list(cluster.pods.values())
    for pod in old:
        assert pod.get("/api/status", f"{pod.name}.hourly", pod.token)[0] == 200
        wait_for(lambda pod=pod: rules.missing_from(scrape(pod)), {"tidemill_source_lag_bytes"})

    release = cluster.releases["hourly"]
    monitor = release["ServiceMonitor"]["spec"]
    (endpoint,) = monitor["endpoints"]
    secret = endpoint["authorization"]["credentials"]
    assert (
        old[0].get(endpoint["path"], token=cluster.secrets[secret["name"]][secret["key"]])[0] == 200
    )
    assert endpoint["port"] == release["Service"]["spec"]["ports"][0]["name"]
    assert (
        monitor["selector"]["matchLabels"].items()
        <= release["Service"]["metadata"]["labels"].items()
    )

    guide.follow("Upgrading a cluster")
    assert [pod.process.returncode for pod in old] == [0, 0]
    wait_for(results, pay(2))
    for pod in cluster.pods.values():
        pod.stop()


def test_a_module_from_the_config_map_on_files(guide, cluster):
    pipeline = """name = "files"
sources.orders = { path = "${DATA}/orders.jsonl", follow = true }
operators.totals = { module = "total.wasm", inputs = ["orders"], key = "k", config.field = "n" }
sinks.out = { inputs = ["totals"], path = "${DATA}/totals.jsonl" }
"""
    module = (ROOT / "target/operators/running-total.wasm").read_bytes()
    values = {
        "image": {"repository": "tidemill"},
        "listen": {"tokenSecret": "tidemill-token"},
        "envFrom": [{"secretRef": {"name": "tidemill-env"}}],
        "env": [{"name": "DATA", "value": "/var/lib/tidemill"}],
        "pipeline": pipeline,
        # This has line breaks, as the output of `base64` does.
        "binaryFiles": {"total.wasm": base64.encodebytes(module).decode()},
    }
    cluster.apply(render(values))
    pod = cluster.pods["test-0"]
    pod.wait_until_ready()
    pod.path("/var/lib/tidemill/orders.jsonl").write_text('{"k":"a","n":2}\n{"k":"a","n":3}\n')
    output = pod.path("/var/lib/tidemill/totals.jsonl")
    wait_for(lambda: output.read_text().count("\n"), 2)
    assert [json.loads(line)["total"] for line in output.read_text().splitlines()] == [2, 5]
    assert any(path.is_file() for path in pod.path("/var/lib/tidemill/cache").rglob("*"))
    wait_for(lambda: "tidemill_source_lag_bytes" in rules.missing_from(scrape(pod)), False)
    cluster.apply(render(values | {"replicas": 0}))
    assert pod.process.returncode == 0
