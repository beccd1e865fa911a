"""Checks what the chart renders and refuses, and that the image's definition agrees with it."""

import base64
import re

import pytest
import yaml

import rules
from cluster import validate
from common import CHART, ROOT
from helm import Refused, render

PIPELINE = """name = "copy"
sources.lines = { path = "/input/*.jsonl", follow = true }
sinks.out = { inputs = ["lines"], path = "-" }
"""
REMOTE = PIPELINE + 'checkpoints.url = "s3://bucket/copy"\n'
JOB = {"image": {"repository": "tidemill"}, "listen": {"tokenSecret": "t"}, "pipeline": PIPELINE}
CLUSTER = JOB | {"mode": "cluster", "replicas": 3, "pipeline": REMOTE}
MONITORED = {"serviceMonitor": {"enabled": True}, "prometheusRule": {"enabled": True}}
NO_VOLUME = {"persistence": {"enabled": False}}


def template(release):
    return release["StatefulSet"]["spec"]["template"]


def container(release):
    return template(release)["spec"]["containers"][0]


def with_operator(settings):
    return {"pipeline": PIPELINE + f"operators.op = {{ {settings} }}\n"}


REFUSALS = [
    ({"pipeline": ""}, "--set-file pipeline"),
    ({"pipeline": "pipeline.toml"}, "text of a TOML file"),
    ({"image": {}}, "Set image.repository"),
    ({"listen": {}}, "Set listen.tokenSecret"),
    ({"mode": "both"}, "mode"),
    ({"replica": 2}, "replica"),
    ({"workers": 0}, "workers"),
    ({"replicas": 2}, "A job runs in one pod"),
    ({"standby": True}, "Only a cluster has standbys"),
    ({"memory": {"limit": "2G"}}, "limit"),
    ({"memory": {"limit": "443Mi"}}, "memory.limit is too low"),
    ({"resources": {"limits": {"memory": "1Gi"}}}, "Set memory.limit"),
    ({"extraArgs": ["--fresh"]}, "every restart"),
    ({"extraArgs": ["--memory=8GiB"]}, "use the value memory.limit"),
    ({"env": [{"name": "TIDEMILL_DATA_DIR", "value": "/tmp"}]}, "Take it out of env"),
    ({"prometheusRule": {"enabled": True}}, "needs serviceMonitor.enabled"),
    ({"files": {"sql/a.sql": ""}}, "sql/a.sql"),
    ({"files": {"pipeline.toml": ""}}, "none may be pipeline.toml"),
    ({"binaryFiles": {"a.wasm": "not Base64!"}}, "a.wasm"),
    ({"binaryFiles": {"a.wasm": base64.b64encode(bytes(1 << 20)).decode()}}, "exceed the 1 MiB"),
    ({"mode": "cluster"}, "A cluster keeps its checkpoints in an object store"),
    (CLUSTER | {"persistence": {"existingClaim": "old"}}, "existingClaim is for a job"),
    (NO_VOLUME, "start the job over"),
    (NO_VOLUME | {"pipeline": REMOTE}, "dead letters would be lost"),
    ({"pipeline": PIPELINE.replace('"-"', '"out.jsonl"')}, "writes to out.jsonl"),
    (with_operator('sql_file = "a.sql"'), "Operator op needs a.sql"),
    (with_operator('module = "a.wasm"'), "Operator op needs a.wasm"),
]


@pytest.mark.parametrize(("values", "message"), REFUSALS, ids=[text for _, text in REFUSALS])
def test_bad_values_are_refused(values, message):
    with pytest.raises(Refused, match=re.escape(message)):
        render(JOB | values)


def test_a_name_that_no_service_can_have_is_refused():
    with pytest.raises(Refused, match="Start it with a letter"):
        render(JOB, name="1st")


@pytest.mark.parametrize(
    "values",
    [
        with_operator('module = "s3://bucket/a.wasm", sha256 = "00"'),
        with_operator('module = "${MODULE}"'),
        with_operator('sql_file = "./a.sql"') | {"files": {"a.sql": "SELECT 1"}},
        NO_VOLUME | {"pipeline": REMOTE + 'errors.path = "s3://bucket/dead/"\n'},
        NO_VOLUME | CLUSTER,
        {"replicas": 0},
    ],
)
def test_good_values_are_accepted(values):
    render(JOB | values)


@pytest.mark.parametrize("base", [JOB, CLUSTER], ids=["job", "cluster"])
def test_the_optional_values_give_valid_objects(base):
    options = {
        "image": {"repository": "r", "tag": "1", "pullSecrets": [{"name": "pull"}]},
        "listen": {"tokenSecret": "t", "address": "[::]", "port": 9000, "allowHosts": ["a.test"]},
        "standby": base is CLUSTER,
        "persistence": {"storageClass": "fast"},
        "resources": {"limits": {"cpu": "1"}},
        "extraArgs": ["--from-savepoint", "s3://bucket/monday"],
        "serviceAccountName": "role",
        "extraVolumes": [{"name": "input", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "input", "mountPath": "/input"}],
        "podAnnotations": {"a": "1"},
        "podLabels": {"team": "data"},
        "nodeSelector": {"disk": "ssd"},
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"nodeAffinity": {}},
    }
    release = render(base | options)
    validate(release)
    arguments = container(release)["args"]
    assert {"--listen=[::]:9000", "--allow-host=a.test", "--from-savepoint"} <= set(arguments)
    assert ("--standby" in arguments) == ("--cluster" in arguments) == (base is CLUSTER)
    # Kubernetes refuses a request that is above the limit.
    assert container(release)["resources"]["requests"]["cpu"] == "1"
    assert release["Service"]["spec"]["selector"].items() <= (
        template(release)["metadata"]["labels"].items()
    )


@pytest.mark.parametrize(
    ("limit", "reserve", "budget"),
    [("1Gi", "128Mi", 596), ("444Mi", "128Mi", 16), ("2048Gi", "1Gi", 2095828)],
)
def test_the_budget_follows_the_containers_limit(limit, reserve, budget):
    rendered = container(render(JOB | {"memory": {"limit": limit, "reserve": reserve}}))
    assert f"--memory={budget}MiB" in rendered["args"]
    assert rendered["resources"] == {
        "requests": {"cpu": "2", "memory": limit},
        "limits": {"memory": limit},
    }


def test_files_keep_every_byte():
    text = "  SELECT '<é>', \"{{ x }}\"\r\n\t-- $(HOME) \\ \n\n"
    assert render(JOB | {"files": {"a.sql": text}})["ConfigMap"]["data"]["a.sql"] == text


@pytest.mark.parametrize(
    "change", [{"pipeline": REMOTE}, {"files": {"a": "b"}}, {"binaryFiles": {"a": "AAAA"}}]
)
def test_a_changed_file_restarts_the_pods(change):
    assert template(render(JOB | change)) != template(render(JOB))


def test_the_prometheus_rule_is_the_rules_file_for_one_release(tmp_path):
    spec = render(JOB | MONITORED)["PrometheusRule"]["spec"]
    own = 'job="test", namespace="default"'
    assert spec == yaml.safe_load(rules.FILE.read_text().replace('job=~"tidemill.*"', own))
    for rule in spec["groups"][0]["rules"]:
        assert rule["expr"].count(own) == len(re.findall(r"\b(up|tidemill_\w+)\b", rule["expr"]))
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(spec))
    rules.promtool("check", "rules", tmp_path / "rules.yaml")


def test_the_image_agrees_with_the_chart_and_the_workspace():
    dockerfile = (ROOT / "deploy/Dockerfile").read_text()
    cargo = dict(re.findall(r'^([\w-]+) = "(.*)"$', (ROOT / "Cargo.toml").read_text(), re.M))
    assert f"FROM rust:{cargo['rust-version']}-" in dockerfile
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == cargo["version"]

    release = render(JOB)
    security = template(release)["spec"]["securityContext"]
    assert f"\nUSER {security['runAsUser']}:{security['runAsGroup']}\n" in dockerfile
    assert f"\nWORKDIR {container(release)['workingDir']}\n" in dockerfile
    assert dict(re.findall(r"^ENV (\w+)=(.*)$", dockerfile, re.M)) == {
        each["name"]: each["value"] for each in container(release)["env"] if "value" in each
    }
