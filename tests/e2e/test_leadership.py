"""Two replicas on one Lease."""

import signal

import pytest

from tests.support.audit import minors
from tests.support.eventually import consistently, eventually
from tests.support.scenes import CARD, HALF_A_CARD, POD_WATCH, add_pods, bound_count, linked_daemon, until_no_claims

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
LEASE = f"{LEASES}/berth"
SHORT = {"duration": "6s", "deadline": "5s"}


def election(duration="10m", deadline="1m"):
    """A standby goes by the holder's duration, so only a leader that is to lose its Lease needs short times."""
    return [
        "--leader-elect=true",
        f"--leader-elect-lease-duration={duration}",
        f"--leader-elect-renew-deadline={deadline}",
        "--leader-elect-retry-period=300ms",
    ]


async def until_leading(daemon):
    await eventually(lambda: daemon.metric("berth_leader"), equals=1)


async def start_leader(cluster, **times):
    link, leader = await linked_daemon(cluster, flags=election(**times))
    await until_leading(leader)
    return link, leader


async def test_a_standby_is_ready_writes_nothing_and_takes_over_on_sigterm(cluster):
    await cluster.add_node("a", gpus={"count": 1})
    _, leader = await start_leader(cluster)  # only a release can let the standby in
    link, standby = await linked_daemon(cluster, flags=election())
    await cluster.add_pod("first", CARD)
    await cluster.bound("first")
    await cluster.add_pod("second", CARD)
    await cluster.pending("second")
    await eventually(lambda: standby.metric("berth_gpu_used_cards"), equals=1)
    assert all(each.method in ("GET", "WATCH") or "accessreviews" in each.path for each in link.requests)

    assert await leader.stop() == 0
    await until_leading(standby)
    assert (await cluster.get(LEASE))["spec"]["leaseTransitions"] == 1
    await cluster.delete("first")
    assert minors(await cluster.bound("second")) == [0]


async def test_a_new_leader_catches_up_after_the_old_one_is_killed_in_a_burst(cluster):
    for name in "abcde":
        await cluster.add_node(name, gpus={"count": 8})
    link, leader = await start_leader(cluster, **SHORT)
    standby_link, standby = await linked_daemon(cluster, flags=election())
    early = link.hold_reply("POST", "/binding", times=20)
    unsent = link.hold("POST", "/binding", times=None)
    standby_link.silence_watches(POD_WATCH)  # the standby sees none of the leader's binds
    await add_pods(cluster, "p", 100, HALF_A_CARD)
    await unsent.matched()
    await eventually(lambda: bound_count(cluster), equals=early.times)
    leader.kill()

    await eventually(lambda: bound_count(cluster), equals=80)
    await eventually(lambda: standby.metric("scheduler_pending_pods"), equals=20)
    await until_no_claims(standby)
    assert standby_link.count("POST", "/binding") == 60


async def test_a_paused_leader_that_wakes_up_binds_nothing(cluster):
    await cluster.add_node("a", gpus={"count": 1})
    link, leader = await start_leader(cluster, **SHORT)
    await cluster.start_daemon(flags=election())
    retried = link.refuse("POST", "/binding", 429, retry_after=1, times=None)
    await cluster.add_pod("claimed", CARD)
    await retried.matched()
    leader.signal(signal.SIGSTOP)

    await cluster.add_pod("urgent", CARD, priority=1)
    assert minors(await cluster.bound("urgent")) == [0]
    retried.release()
    sent = link.count("POST", "/binding")
    leader.signal(signal.SIGCONT)
    assert await leader.exited() == 1
    assert "lost the Lease" in leader.log()
    assert link.count("POST", "/binding") == sent


@pytest.mark.parametrize("fault", ["hung", "usurped"])
async def test_a_leader_that_cannot_renew_stops(cluster, fault):
    link, leader = await start_leader(cluster, **SHORT)
    if fault == "hung":
        link.hold("*", LEASES, times=None)
    else:
        await cluster.patch(LEASE, {"spec": {"holderIdentity": "another"}})
    assert await leader.exited() == 1
    assert ("not renewed for 5 s" if fault == "hung" else "its holder is now 'another'") in leader.log()


async def test_a_leader_outlasts_a_lost_reply_an_error_and_the_deletion_of_its_lease(cluster):
    link, leader = await start_leader(cluster, **SHORT)
    holder = (await cluster.get(LEASE))["spec"]["holderIdentity"]
    await link.lose_reply("PUT", LEASES).matched()
    await link.refuse("PUT", LEASES).matched()
    await cluster.delete(LEASE)
    assert (await eventually(lambda: cluster.get(LEASE)))["spec"]["holderIdentity"] == holder
    await consistently(lambda: leader.exit_code, equals=None, seconds=5)


async def test_a_holder_is_timed_on_our_own_clock_whatever_its_renew_time_says(cluster):
    spec = {"holderIdentity": "another", "leaseDurationSeconds": 600, "renewTime": "2001-01-01T00:00:00.000000Z"}
    metadata = {"name": "berth", "namespace": "kube-system"}
    await cluster.apply({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})
    daemon = await cluster.start_daemon(flags=election())
    await consistently(lambda: daemon.metric("berth_leader"), equals=0, seconds=1)
    await cluster.patch(LEASE, {"spec": {"leaseDurationSeconds": 1, "renewTime": "2999-01-01T00:00:00.000000Z"}})
    await until_leading(daemon)
