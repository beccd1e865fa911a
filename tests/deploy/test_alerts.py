"""Has promtool check the alert rules, and evaluate each on series that must and must not fire."""

import shutil
from dataclasses import dataclass

import pytest
import yaml

import rules
from guide import Guide


@dataclass
class Case:
    """Each series has a sample a minute. `fires` has the alert's labels after `minutes`."""

    alert: str
    minutes: int
    series: dict[str, str]
    fires: list[dict[str, str]] | None = None


TARGET = {"job": "tidemill-spend", "instance": "a:8080"}
JOB = 'pipeline="spend"'
ON_TARGET = [TARGET]
ON_JOB = [TARGET | {"pipeline": "spend"}]
ON_SOURCE = [TARGET | {"source": "in"}]
RECORDS = 'tidemill_source_lag_records{source="in"}'
BYTES = 'tidemill_source_lag_bytes{source="in"}'


def finding(alert, kind, minutes):
    series = f'tidemill_findings{{kind="{kind}"}}'
    return [
        Case(alert, minutes, {series: "1+0x200"}, [TARGET | {"kind": kind}]),
        Case(alert, minutes - 1, {series: "1+0x200"}),
        Case(alert, minutes, {series: "0+0x200", 'tidemill_findings{kind="hot-key"}': "1+0x200"}),
    ]


def dead_letters(part):
    series = {f'tidemill_{part}_dead_letters_total{{{part}="x"}}': "0 0 0 1+0x30"}
    return [
        Case("TidemillDeadLetters", 5, series, [TARGET | {part: "x"}]),
        Case("TidemillDeadLetters", 20, series),
    ]


def disk(free, *tasks):
    labels = [f'{JOB},task="{task}",stage="0"' for task in range(len(tasks))]
    return {f"tidemill_disk_free_bytes{{{own}}}": f"{free}+0x10" for own in labels} | {
        f"tidemill_checkpoint_bytes{{{own}}}": f"{size}+0x10"
        for own, size in zip(labels, tasks, strict=True)
    }


CASES = [
    Case("TidemillDown", 15, {"up{}": "1 1 1 0+0x20"}, ON_TARGET),
    Case("TidemillDown", 15, {"up{}": "0 0 0 1 " * 5}, ON_TARGET),
    Case("TidemillDown", 10, {"up{}": "1 1 1 0 0 1+0x20"}),
    Case("TidemillAbsent", 20, {"up{}": "1 1 stale"}, [{}]),
    Case("TidemillAbsent", 20, {"up{}": "0+0x20"}),
    Case("TidemillNotRunning", 15, {f"tidemill_running{{{JOB}}}": "0+0x20"}, ON_JOB),
    Case("TidemillNotRunning", 15, {f"tidemill_running{{{JOB}}}": "0+0x10 1+0x10"}),
    Case(
        "TidemillTaskRefused",
        15,
        {'tidemill_tasks{phase="refused"}': "1+0x20"},
        [TARGET | {"phase": "refused"}],
    ),
    Case(
        "TidemillTaskRefused",
        15,
        {'tidemill_tasks{phase="refused"}': "0+0x20", 'tidemill_tasks{phase="running"}': "2+0x20"},
    ),
    Case(
        "TidemillTaskParked",
        1,
        {'tidemill_tasks{phase="parked"}': "1+0x20"},
        [TARGET | {"phase": "parked"}],
    ),
    Case("TidemillTaskParked", 1, {'tidemill_tasks{phase="parked"}': "0+0x20"}),
    *finding("TidemillOutputHeldUp", "outage", 5),
    *finding("TidemillOutputHeldUp", "slow-checkpoints", 5),
    *finding("TidemillInputMissing", "warning", 15),
    *finding("TidemillInputMissing", "quiet-input", 15),
    *finding("TidemillStateGrowing", "growing-state", 180),
    Case("TidemillFallingBehind", 20, {RECORDS: "0+5000x30"}, ON_SOURCE),
    Case("TidemillFallingBehind", 20, {BYTES: "0+5000000x30"}, ON_SOURCE),
    Case("TidemillFallingBehind", 20, {RECORDS: "900000-5000x30", BYTES: "90000000-5000x30"}),
    Case("TidemillFallingBehind", 20, {RECORDS: "0+1x30", BYTES: "0+100x30"}),
    Case("TidemillWatermarkBehind", 80, {f"tidemill_watermark_seconds{{{JOB}}}": "0+0x90"}, ON_JOB),
    Case("TidemillWatermarkBehind", 80, {f"tidemill_watermark_seconds{{{JOB}}}": "-300+60x90"}),
    *dead_letters("source"),
    *dead_letters("operator"),
    *dead_letters("sink"),
    Case(
        "TidemillDiskLow",
        5,
        {
            f"tidemill_disk_free_bytes{{{JOB}}}": "50+0x10",
            f"tidemill_checkpoint_bytes{{{JOB}}}": "60+0x10",
        },
        ON_JOB,
    ),
    Case("TidemillDiskLow", 5, disk(100, 60, 60), ON_JOB),
    Case("TidemillDiskLow", 5, disk(100, 40, 40)),
]


def unit_test(case, job):
    target = f'{{job="{job}",instance="a:8080",'
    series = [
        {"series": name.replace("{", target).replace(",}", "}"), "values": values.strip()}
        for name, values in case.series.items()
    ]
    alerts = [expected_alert(case.alert, labels) for labels in case.fires or []]
    check = {"eval_time": f"{case.minutes}m", "alertname": case.alert, "exp_alerts": alerts}
    return {"interval": "1m", "input_series": series, "alert_rule_test": [check]}


def expected_alert(alert, labels):
    rule = rules.ALERTS[alert]
    annotations = {}
    for name, text in rule["annotations"].items():
        # An alert about dead letters has just one of these three labels.
        for label, value in ({"source": "", "operator": "", "sink": ""} | labels).items():
            text = text.replace(f"{{{{ $labels.{label} }}}}", value)
        annotations[name] = text
    return {"exp_labels": labels | rule["labels"], "exp_annotations": annotations}


def evaluate(tests, folder):
    file = folder / "tests.yaml"
    file.write_text(yaml.safe_dump({"rule_files": [str(rules.FILE)], "tests": tests}))
    rules.promtool("test", "rules", file)


def test_the_rules_are_valid():
    rules.promtool("check", "rules", rules.FILE)


@pytest.mark.parametrize("alert", rules.ALERTS)
def test_an_alert_fires_and_stays_quiet(alert, tmp_path):
    cases = [case for case in CASES if case.alert == alert]
    assert {bool(case.fires) for case in cases} == {True, False}
    evaluate([unit_test(case, TARGET["job"]) for case in cases], tmp_path)


def test_no_alert_fires_for_another_programs_job(tmp_path):
    cases = [case for case in CASES if case.fires and case.alert != "TidemillAbsent"]
    quiet = [Case(case.alert, case.minutes, case.series) for case in cases]
    evaluate([unit_test(case, "other") for case in quiet], tmp_path)


def test_the_production_guides_configuration_is_valid(tmp_path):
    Guide("production.md", tmp_path).follow("Alerts")
    shutil.copy(rules.FILE, tmp_path)
    rules.promtool("check", "config", tmp_path / "prometheus.yml")
