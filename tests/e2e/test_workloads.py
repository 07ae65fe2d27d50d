"""Real controllers make Berth's pods, while the real kube-scheduler places others on the same nodes."""

from collections import Counter

from berth.sandbox import manifests
from tests.plugins.dice import REQUIRED, ZONE
from tests.plugins.volumes.storage import HOSTNAME, manifest
from tests.support.eventually import eventually

CONTROLLERS = "deployment-controller,replicaset-controller,job-controller"
ZONES = {"a": "east", "b": "east", "c": "west", "d": "west"}


def template(app, requests, *, scheduler="berth", **spec):
    pod = manifests.pod(app, requests, spec=spec, scheduler=scheduler)
    return {"metadata": {"labels": {"app": app}}, "spec": pod["spec"]}


def deployment(app, replicas, requests, **options):
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": app}}}
    return manifest("Deployment", app, version="apps/v1", spec=spec | {"template": template(app, requests, **options)})


def apart_from(app):
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}}
    return {"podAntiAffinity": {REQUIRED: [term]}}


async def test_a_deployment_and_a_job_beside_kube_scheduler(cluster):
    async def running(app):
        """How many of its pods run on each node."""
        pods = [pod for pod in await cluster.pods() if pod["metadata"]["labels"]["app"] == app]
        live = [
            pod for pod in pods if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
        ]
        return Counter(pod["spec"]["nodeName"] for pod in live)

    async def total(app):
        return (await running(app)).total()

    for name, zone in ZONES.items():
        await cluster.add_node(name, labels={ZONE: zone}, allocatable={"cpu": 16}, gpus={"count": 1})
    flags = ["--kubeconfig", cluster.kubeconfig, "--leader-elect=false", "--secure-port=0"]
    await cluster.start_program("kube-controller-manager", *flags, f"--controllers={CONTROLLERS}")
    await cluster.start_program("kube-scheduler", *flags)
    await cluster.start_kubelet()
    await cluster.start_daemon()

    # Both schedulers at once. Berth's replicas have no rules, so the default constraints spread them.
    web = deployment("web", 8, {"cpu": "100m"})
    await cluster.apply(deployment("theirs", 8, {"cpu": "100m"}, scheduler="default-scheduler"), web)
    await eventually(lambda: total("theirs"), equals=8, seconds=60)
    await eventually(lambda: total("web"), equals=8)
    assert set(await running("web")) == set(ZONES)

    # A rollout to a revision that keeps its own replicas even across the nodes.
    even = {"topologyKey": HOSTNAME, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    even |= {"labelSelector": {"matchLabels": {"app": "web"}}, "matchLabelKeys": ["pod-template-hash"]}
    await cluster.patch(web, {"spec": {"template": {"spec": {"topologySpreadConstraints": [even]}}}})

    async def rolled_out():
        stored = await cluster.get(web)
        counts = [stored["status"].get(key) for key in ("replicas", "updatedReplicas", "readyReplicas")]
        return stored["status"]["observedGeneration"] == stored["metadata"]["generation"] and counts == [8, 8, 8]

    await eventually(rolled_out, seconds=60)
    assert await running("web") == dict.fromkeys(ZONES, 2)

    # One of kube-scheduler's pods fills a node, and another repels the Job, which is left with two cards.
    hog = deployment("hog", 1, {"cpu": 14}, scheduler="default-scheduler", nodeSelector={HOSTNAME: "a"})
    options = {"scheduler": "default-scheduler", "nodeSelector": {HOSTNAME: "b"}, "affinity": apart_from("train")}
    await cluster.apply(hog, deployment("loner", 1, {}, **options))
    for app in ("hog", "loner"):
        await eventually(lambda app=app: total(app), equals=1)
    workers = template("train", {"cpu": 4, "koordinator.sh/gpu": 50}, restartPolicy="Never")
    job = manifest("Job", "train", version="batch/v1", spec={"parallelism": 6, "completions": 6, "template": workers})
    await cluster.apply(job)
    await eventually(lambda: running("train"), equals={"c": 2, "d": 2})

    async def finish_the_workers():
        for pod in await cluster.pods():
            if pod["metadata"]["labels"]["app"] == "train" and pod["status"]["phase"] == "Running":
                assert pod["spec"]["nodeName"] in "cd"
                await cluster.finish(pod["metadata"]["name"])
        return (await cluster.get(job))["status"].get("succeeded")

    await eventually(finish_the_workers, equals=6, seconds=60)
