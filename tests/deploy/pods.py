"""Runs a pod's command as a node would, on the emulator."""

import os
import subprocess
import sys
from pathlib import Path

import emulator
import yaml
from helpers import ROOT

DEPLOY = ROOT / "deploy"


def documents(name):
    return {document["kind"]: document for document in yaml.safe_load_all((DEPLOY / name).read_text())}


def pod_of(workload):
    if workload["kind"] == "Pod":
        return workload["spec"]
    return workload["spec"].get("jobTemplate", workload)["spec"]["template"]["spec"]


def variables_of(pod):
    return {v["name"]: v.get("value", "") for v in pod["containers"][0].get("env", ()) if "valueFrom" not in v}


def run_pod(pod, node, volume, path=(), filled_in=None, command=None, **scenario):
    """`volume` stands for the claim, and `path` has folders that come before the installation's. `filled_in` has the
    variables that apply.sh would set, and `command` is one for `kubectl exec`."""
    (container,) = pod["containers"]
    assert {"name": "results", "mountPath": container["workingDir"]} in container["volumeMounts"]
    fields = {"spec.nodeName": node}
    of_fields = [v for v in container.get("env", ()) if "valueFrom" in v]
    given = {v["name"]: fields[v["valueFrom"]["fieldRef"]["fieldPath"]] for v in of_fields}
    assert not filled_in or filled_in.keys() == variables_of(pod).keys()
    given |= filled_in or variables_of(pod)
    folders = os.pathsep.join(map(str, [*path, DEPLOY, Path(sys.executable).parent, os.environ["PATH"]]))
    variables = os.environ | emulator.environment(**scenario) | given | {"PATH": folders}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(command or container["command"], cwd=volume, env=variables, timeout=900, **output)
