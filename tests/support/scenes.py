"""Steps that the tests of faults, leadership and reloads have in common."""

import asyncio

from tests.support.eventually import eventually

CARD = {"nvidia.com/gpu": 1}
HALF_A_CARD = {"koordinator.sh/gpu": 50}
POD_WATCH = r"^/api/v1/pods\?"


async def linked_daemon(cluster, **options):
    """A daemon behind a faulty link, once it is watching pods."""
    link = await cluster.start_link()
    daemon = await cluster.start_daemon(kubeconfig=link.kubeconfig, **options)
    await eventually(lambda: link.watches(POD_WATCH))
    return link, daemon


async def add_pods(cluster, prefix, count, requests=None):
    names = (f"{prefix}-{number}" for number in range(count))

    async def add_the_next_ones():
        for name in names:
            await cluster.add_pod(name, requests)

    await asyncio.gather(*(add_the_next_ones() for _ in range(16)))


async def bound_count(cluster):
    return sum("nodeName" in pod["spec"] for pod in await cluster.pods())


async def until_no_claims(daemon):
    await eventually(lambda: daemon.metric("berth_claims"), equals=0)


async def until_logged(daemon, text):
    await eventually(lambda: text in daemon.log())


async def readiness(daemon):
    """What /readyz says, which is nothing until the daemon listens."""
    try:
        return (await daemon.get("/readyz"))[1]
    except OSError:
        daemon.check_alive()
        return ""


async def account(cluster, name):
    """A kubeconfig for a new ServiceAccount that may do nothing."""
    await cluster.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})
    return await cluster.plane.service_account_kubeconfig(name)


async def grant(cluster, name, *verbs):
    """From now on the account may do just these, to any resource."""
    head = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": name}}
    subject = {"kind": "ServiceAccount", "name": name, "namespace": "default"}
    await cluster.apply(
        head | {"kind": "ClusterRole", "rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": verbs}]},
        head | {"kind": "ClusterRoleBinding", "roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [subject]},
    )
