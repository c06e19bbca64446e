"""The manifests on a real API server. It has no nodes' agents, so no pod starts."""

import json
import os
import secrets
import subprocess
from functools import partial

import pytest
from guides import GUIDES, blocks
from helpers import ROOT, wait_until
from pods import pod_of, variables_of
from servers import LOOPBACK, free_port, require, serving

pytestmark = pytest.mark.slow
LONG = "gke-a-cluster-with-a-long-name-and-its-pool-of-gpus-1a2b3c4d-"
GPUS = {"gpu01": "8", "007": "1", "gpu02.example.org": "4", f"{LONG}aaaa": "8", f"{LONG}bbbb": "2"}


def shell(variables, commands, given=None):
    options = {"capture_output": True, "text": True, "timeout": 120}
    return subprocess.run(["bash", "-ec", commands], cwd=ROOT, env=variables, input=json.dumps(given), **options)


def succeed(cluster, commands, given=None):
    result = cluster(commands, given)
    assert (result.returncode, result.stderr) == (0, "")  # a warning too would be on stderr
    return result.stdout


def listed(cluster, kinds):
    return json.loads(succeed(cluster, f"kubectl get {kinds} --namespace gpuchar --output json"))["items"]


def named(cluster, kinds):
    return {item["metadata"]["name"]: item for item in listed(cluster, kinds)}


def create(cluster, *items):
    succeed(cluster, "kubectl create -f -", {"apiVersion": "v1", "kind": "List", "items": items})


def node(name, gpus, model="", **labels):
    labels |= {"kubernetes.io/hostname": name[-20:].strip("-"), "nvidia.com/gpu.product": model or f"model-{gpus}"}
    status = {"capacity": {"nvidia.com/gpu": gpus}} if gpus else {}
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status}


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory):
    """Runs shell commands as the administrator of a cluster in which the guide has been followed."""
    require("etcd", "kube-apiserver", "kubectl", "openssl")
    folder, token = tmp_path_factory.mktemp("kubernetes"), secrets.token_hex()
    clients, peers, port = free_port(), free_port(), free_port()
    store, peer, address = f"http://{LOOPBACK}:{clients}", f"http://{LOOPBACK}:{peers}", f"https://{LOOPBACK}:{port}"
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", folder / "accounts.key"], check=True, capture_output=True)
    config = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "clusters": [{"name": "test", "cluster": {"server": address, "certificate-authority": "apiserver.crt"}}],
        "users": [{"name": "admin", "user": {"token": token}}],
    }
    (folder / "config").write_text(json.dumps(config))
    private = {"KUBECONFIG": str(folder / "config"), "HOME": str(folder), "NO_PROXY": LOOPBACK}
    cluster = partial(shell, os.environ | private)
    etcd = (
        *("etcd", "--data-dir=etcd", f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
        *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}", f"--initial-cluster=default={peer}"),
    )
    api = (
        *("kube-apiserver", f"--etcd-servers={store}", f"--bind-address={LOOPBACK}", f"--secure-port={port}"),
        *(f"--advertise-address={LOOPBACK}", "--endpoint-reconciler-type=none", "--cert-dir=."),
        *("--token-auth-file=tokens.csv", "--authorization-mode=RBAC", "--service-cluster-ip-range=10.0.0.0/24"),
        *("--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key"),
        f"--service-account-issuer={address}",
    )
    with serving(folder, [clients, peers], *etcd), serving(folder, [port], *api):
        wait_until(lambda: cluster("sleep 0.5; kubectl get --raw /readyz").returncode == 0)
        present = {"nvidia.com/gpu.present": "true"}
        items = [node(name, gpus, **present) for name, gpus in GPUS.items()]
        items += [node("login", None), node("gpu03", "8", rack="1", **{"gpuchar/gpus": "eight"})]
        items += [{"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}}]
        items[-1]["handler"] = "nvidia"
        create(cluster, *items)
        # An account is a controller's work, and no pod is admitted without one.
        succeed(cluster, "kubectl create namespace gpuchar --save-config; kubectl create sa default -n gpuchar")
        guide = [text for comment, _, text in blocks(GUIDES / "kubernetes.md") if comment.endswith("needs a cluster")]
        succeed(cluster, "".join(guide))
        yield cluster


@pytest.mark.parametrize("kind", ["jobs", "cronjobs"])
def test_each_chosen_node_has_one_pod_with_all_of_its_gpus(kubernetes, kind):
    asked = []
    for pod in (pod_of(item) for item in listed(kubernetes, kind) if "app" in item["metadata"].get("labels", ())):
        (term,) = pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
        asked += [(*term["matchFields"][0]["values"], pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"])]
        assert variables_of(pod) == {"EXPECTED_GPUS": asked[-1][1]}
    assert sorted(asked) == sorted(GPUS.items())


def test_every_pod_is_admitted_as_restricted_and_a_privileged_one_is_not(kubernetes):
    workloads = listed(kubernetes, "jobs,cronjobs,deployments,daemonsets,pods")
    assert len(workloads) == 2 * len(GPUS) + 5
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"{item['metadata']['name']}-0"}, "spec": pod_of(item)}
        for item in workloads
    ]
    admit = "kubectl create --namespace gpuchar --dry-run=server -f -"
    succeed(kubernetes, admit, {"apiVersion": "v1", "kind": "List", "items": pods})
    with_token = [pod["metadata"]["name"] for pod in pods if pod["spec"].get("automountServiceAccountToken", True)]
    assert with_token == ["detector-0"]
    images = {c["image"] for pod in pods for c in (*pod["spec"]["containers"], *pod["spec"].get("initContainers", ()))}
    assert not images & {"gpuchar", "node-problem-detector"}
    pods[0]["spec"]["hostNetwork"] = True
    assert "violates PodSecurity" in kubernetes(admit, pods[0]).stderr


def test_the_detector_can_set_a_condition_and_no_more(kubernetes):
    detector = "kubectl --as system:serviceaccount:gpuchar:detector"
    for action, answer in {
        "get nodes": "yes",
        "patch nodes --subresource=status": "yes",
        "patch nodes": "no",
        "list nodes": "no",
        "get secrets --namespace gpuchar": "no",
        "create pods --namespace gpuchar": "no",
    }.items():
        assert kubernetes(f"{detector} auth can-i {action}").stdout.strip() == answer, action


@pytest.mark.parametrize(
    "command",
    [
        "IMAGE=x deploy/apply.sh deploy/nightly.yaml rack=1",  # its node's label is not a number
        "IMAGE=x deploy/apply.sh deploy/nightly.yaml rack=2",
        "IMAGE=x deploy/apply.sh deploy/nightly.yaml",
        "IMAGE=x deploy/apply.sh deploy/detector.yaml",
        "IMAGE=x deploy/apply.sh deploy/merge.yaml rack=1",
        "IMAGE= deploy/apply.sh deploy/nightly.yaml nvidia.com/gpu.present",
        "deploy/apply.sh deploy/base.yaml",
        "deploy/apply.sh",
    ],
)
def test_bad_input_applies_nothing(kubernetes, command):
    result = kubernetes(command)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)


def test_the_volume_has_the_chosen_class(kubernetes):
    assert [claim["spec"]["storageClassName"] for claim in listed(kubernetes, "pvc")] == ["nfs"]


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ("acceptance.yaml kubernetes.io/hostname=gpu01", "acceptance-gpu01"),
        ("merge.yaml", "merge"),
        ("shell.yaml", "shell"),
    ],
)
def test_applying_again_starts_again_with_the_same_image_or_a_new_one(kubernetes, arguments, name):
    uids = {named(kubernetes, "jobs,pods")[name]["metadata"]["uid"]}
    for image in ("example.org/gpuchar:1", "example.org/gpuchar:2"):
        succeed(kubernetes, f"IMAGE={image} deploy/apply.sh deploy/{arguments}")
        item = named(kubernetes, "jobs,pods")[name]
        assert pod_of(item)["containers"][0]["image"] == image
        uids.add(item["metadata"]["uid"])
    assert len(uids) == 3


def list_in(cluster, job, variable):
    return set(variables_of(pod_of(named(cluster, "jobs")[job]))[variable].split())


def test_nodes_with_too_few_gpus_are_held_to_their_kind_and_leave_nothing_behind_when_removed(kubernetes):
    before = named(kubernetes, "jobs,cronjobs").keys()
    new = {  # its GPUs, its labels, and then what its pod asks for and is held to
        "lost": ("7", {}, ("7", "8")),
        "dead": (None, {}, ("8", "8")),
        "stated": ("4", {"gpuchar/gpus": "4"}, ("4", "4")),
        "small": ("2", {"node.kubernetes.io/instance-type": "small"}, ("2", "2")),
    }
    nodes = [node(name, gpus, "model-8", rack="3", **labels) for name, (gpus, labels, _) in new.items()]
    create(kubernetes, *nodes, node("left-out", None, rack="3"))
    for app in ("acceptance", "nightly"):
        result = kubernetes(f"IMAGE=x deploy/apply.sh deploy/{app}.yaml rack=3,kubernetes.io/hostname!=left-out")
        assert (result.returncode, [line.split()[1] for line in result.stderr.splitlines()]) == (0, ["dead", "lost"])
        work = named(kubernetes, "jobs,cronjobs")
        for name, (_, _, numbers) in new.items():
            pod = pod_of(work[f"{app}-{name}"])
            asked = pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]
            assert (asked, variables_of(pod)["EXPECTED_GPUS"]) == numbers
    assert list_in(kubernetes, "roster", "NODES") == {*GPUS, *new}

    fewer = """--subresource status --type merge --patch '{"status": {"capacity": {"nvidia.com/gpu": "1"}}}'"""
    succeed(kubernetes, f"kubectl patch node small {fewer}")  # the only one of its kind
    result = kubernetes("IMAGE=x deploy/apply.sh deploy/nightly.yaml kubernetes.io/hostname=small")
    assert (result.returncode, result.stderr.split()[1]) == (0, "small")
    assert variables_of(pod_of(named(kubernetes, "cronjobs")["nightly-small"])) == {"EXPECTED_GPUS": "2"}

    passed = """--subresource status --type merge --patch '{"status": {"succeeded": 1}}'"""
    succeed(kubernetes, f"kubectl patch job acceptance-stated acceptance-small --namespace gpuchar {passed}")
    succeed(kubernetes, "kubectl delete node lost; IMAGE=x deploy/apply.sh deploy/merge.yaml")
    earlier = {name for name in before if name.startswith("acceptance-")}
    assert list_in(kubernetes, "merge", "UNPASSED_JOBS") == {*earlier, "acceptance-dead"}

    succeed(kubernetes, "kubectl delete nodes --selector rack=3")
    succeed(kubernetes, "IMAGE=x deploy/apply.sh deploy/nightly.yaml kubernetes.io/hostname=gpu01")
    assert named(kubernetes, "jobs,cronjobs").keys() == before
    assert list_in(kubernetes, "roster", "NODES") == {*GPUS}
    succeed(kubernetes, "IMAGE=x deploy/apply.sh deploy/merge.yaml")
    assert list_in(kubernetes, "merge", "NODES") == {*GPUS, "login", "gpu03"}
