"""`berth explain`, `top` and `audit` on saved files, from the command line to the output."""

import json

import pytest
import structlog
import yaml
from typer.testing import CliRunner

from berth.cli import app
from berth.model.resources import GPU, GPU_MEMORY
from berth.sandbox import manifests
from tests.insight.scenes import HOSTILE, deployment, holder, share

CLUSTER = [
    *manifests.node_objects("a", gpus={"count": 2}),
    holder("chat", "a", share(60)),
    holder("embed", "a", share(50, 1)),
    manifests.pod("big", {GPU_MEMORY: "10Gi"}),
]


@pytest.fixture
def berth(tmp_path, monkeypatch):
    """Runs a command line. Each keyword is a file to be there, with its objects."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))

    def run(line, stdin=None, charset="utf-8", **files):
        for name, objects in {"cluster": CLUSTER, **files}.items():
            (tmp_path / name).write_text(yaml.safe_dump_all(objects))
        return CliRunner(charset).invoke(app, line.split(), input=stdin, catch_exceptions=False)

    yield run
    structlog.reset_defaults()


def test_explain_gives_the_nearest_miss_in_figures(berth):
    result = berth("explain big --from cluster")
    assert (result.exit_code, result.stdout.splitlines()[0]) == (0, "big waits")
    assert "a  card 1: 8Gi free, needs 10Gi" in result.stdout


def test_explain_tries_a_workloads_replicas_one_after_another(berth):
    workload = json.dumps(deployment("web", 3, {GPU: 40}))
    pods = json.loads(berth("explain -f - --from cluster -o json", stdin=workload).stdout)["pods"]
    assert [(pod["verdict"], pod["place"] and pod["place"]["devices"][0]["minor"]) for pod in pods] == [
        ("fits", 1),
        ("fits", 0),
        ("waits", None),
    ]
    assert berth("explain -f - --from cluster", stdin=workload).stdout.startswith("2 of 3 pods would fit")


def test_explain_follows_the_configuration(berth):
    args = {"name": "DeviceShare", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
    config = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    files = {"config": [config | {"profiles": [{"pluginConfig": [args]}]}], "pod": [manifests.pod("p", {GPU: 10})]}
    assert "gpu 1 (" in berth("explain -f pod --from cluster", **files).stdout
    assert "gpu 0 (" in berth("explain -f pod --from cluster --config config", **files).stdout


def test_top_has_json(berth):
    [node] = json.loads(berth("top --from cluster -o json").stdout)["nodes"]
    assert [(card["id"], card["percent"], card["slices"][0]["pod"]) for card in node["devices"]] == [
        ("GPU-a-0", 60, "default/chat"),
        ("GPU-a-1", 50, "default/embed"),
    ]


def test_top_draws_on_a_terminal_that_has_only_ascii(berth):
    assert "BBBBBBBBBB.........." in berth("top --from cluster", charset="ascii").stdout


def test_audit_exits_1_only_on_a_finding(berth):
    clean = berth("audit --from cluster")
    assert (clean.exit_code, clean.stdout) == (0, "No finding in 1 node and 2 pods\n")
    dirty = berth("audit --from cluster --from more -o json", more=[holder("extra", "a", share(50))])
    [finding] = json.loads(dirty.stdout)["findings"]
    assert (dirty.exit_code, finding["kind"], finding["pods"]) == (
        1,
        "over-committed",
        ["default/chat", "default/extra"],
    )


@pytest.mark.parametrize("command", ["top", "audit", "explain -f pod", "explain -f fitting"])
@pytest.mark.parametrize("output", ["text", "json"])
def test_users_text_stays_text(berth, command, output):
    cluster = [
        *manifests.node_objects(HOSTILE, labels={"node.koordinator.sh/gpu-model": HOSTILE}, gpus={"count": 1}),
        *manifests.node_objects("b", spec={"taints": [{"key": HOSTILE, "effect": "NoSchedule"}]}),
        holder(HOSTILE, HOSTILE, share(50), share(50, 9), cpus="0", devices={HOSTILE: [{"minor": 0}]}),
    ]
    pods = {"pod": [manifests.pod(f"{HOSTILE}2", {HOSTILE: 1})], "fitting": [manifests.pod(f"{HOSTILE}2", {"cpu": 1})]}
    printed = berth(f"{command} --from cluster -o {output}", cluster=cluster, **pods).output
    assert "[bold red]:smile:" in printed
    assert printed.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("explain --from cluster", "name a pod"),
        ("explain big -f cluster", "not both"),
        ("explain -f - --from -", "only once"),
        ("explain bgi --from cluster", "did you mean default/big"),
        ("explain big --from cluster --config absent", "absent: the file cannot be read"),
        ("explain big --from cluster --feature-gates Nope=true", "Nope"),
        ("top --from absent", "absent cannot be read"),
        ("top --from cluster --context other", "one or the other"),
        ("audit --from pods", "there is no Node in pods"),
        ("audit", "cannot use the kubeconfig"),
    ],
)
def test_a_mistake_is_one_line_and_exit_code_2(berth, line, message):
    result = berth(line, pods=CLUSTER[2:])
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert message in result.stderr
