"""The alert rules, and the way of a result through node_exporter into Prometheus."""

import json
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml
from dated_runs import WRONG, dated_run, uuid_of
from guides import GUIDES, blocks
from health_on_emulator import health
from helpers import in_this_process, wait_until
from pods import DEPLOY, documents, pod_of, run_pod
from prometheus_text import samples
from servers import LOOPBACK, free_port, require, serving


def promtool(*arguments, given=None):
    require("promtool")
    result = subprocess.run(["promtool", *arguments], input=given, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_rules():
    promtool("test", "rules", Path(__file__).with_name("alert_cases.yaml"))


def query(port, expression):
    """Each series's labels."""
    address = f"http://{LOOPBACK}:{port}/api/v1/query?{urlencode({'query': expression})}"
    with suppress(HTTPError), build_opener(ProxyHandler({})).open(address) as answer:  # 503 while it starts
        return [series["metric"] for series in json.load(answer)["data"]["result"]]
    return []


@pytest.mark.slow
def test_a_scrape_brings_every_series_and_raises_the_alerts(tmp_path, capsys):
    require("promtool", "prometheus", "prometheus-node-exporter")
    metrics = tmp_path / "metrics"
    nights = [dated_run(tmp_path, "a", day, {"x": 1, "y": y}) for day, y in enumerate((1, 1, 1, 0.9, 0.9), 1)]
    in_this_process(capsys, "merge", *nights, "--to", tmp_path / "a", "--no-report")
    for label, run in {"a": tmp_path / "a", "b": dated_run(tmp_path, "b", 5, {"z": WRONG})}.items():
        options = "--format=prometheus", "--run-label", label, "--output", metrics / f"{label}.prom"
        in_this_process(capsys, "check", run, *options)
    assert health("--format=prometheus", "--output", metrics / "health.prom")[0] == 0
    roster = pod_of(documents("roster.yaml")["Job"])
    assert run_pod(roster, "login", tmp_path, filled_in={"NODES": "c d"}).returncode == 0
    texts = [path.read_text() for path in metrics.iterdir()]
    for text in texts:
        promtool("check", "metrics", given=text)

    exporter, port = free_port(), free_port()
    arguments = pod_of(documents("metrics.yaml")["Deployment"])["containers"][0]["args"]
    arguments = [word.replace("=/data/", f"={tmp_path}/") for word in arguments]
    (config,) = (text for _, language, text in blocks(GUIDES / "kubernetes.md") if language == "yaml")
    service = documents("metrics.yaml")["Service"]
    target = "{name}.{namespace}:{port}".format(**service["spec"]["ports"][0] | service["metadata"])
    config = yaml.safe_load(config.replace(target, f"{LOOPBACK}:{exporter}"))
    assert config["scrape_configs"][0]["static_configs"] == [{"targets": [f"{LOOPBACK}:{exporter}"]}]
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    (tmp_path / "alerts.yaml").symlink_to(DEPLOY / "alerts.yaml")
    files = "--config.file=config.yaml", "--storage.tsdb.path=series"
    with (
        serving(
            tmp_path, [exporter], "prometheus-node-exporter", *arguments, f"--web.listen-address={LOOPBACK}:{exporter}"
        ),
        serving(tmp_path, [port], "prometheus", *files, f"--web.listen-address={LOOPBACK}:{port}"),
    ):
        wait_until(lambda: query(port, 'ALERTS{alertname="GpuCheckStopped"} and on () ALERTS{alertname="GpuSick"}'))
        wait_until(lambda: query(port, 'ALERTS{alertname="GpuDrifting"}'))
        firing = {(a["alertname"], a["run"], a.get("UUID")) for a in query(port, 'ALERTS{alertstate="firing"}')}
        assert query(port, "node_textfile_scrape_error == 0")
        assert len(query(port, '{__name__=~"gpuchar_.*"}')) == sum(len(samples(text)) for text in texts)
    assert firing == {
        ("GpuSick", "b", uuid_of("z")),
        ("GpuDrifting", "a", uuid_of("y")),
        ("GpuCheckStopped", "a", None),
        ("GpuCheckStopped", "b", None),
    }
