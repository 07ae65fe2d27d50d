"""The search halves, orders and prunes. It must end where putting pods back one by one on every node ends."""

import asyncio

from hypothesis import given
from hypothesis import strategies as st

from tests.plugins.preemption.test_preemption import budget, cluster

PRIORITY = 3
pods = st.tuples(st.integers(-1, PRIORITY), st.integers(1, 3), st.integers(1, 3), st.booleans())


def plain_victims(residents, need, allowed):
    """Of a full node; None if no eviction helps. A resident is (priority, year, cpu, memory, guarded, name)."""
    lower = sorted((pod for pod in residents if pod[0] < PRIORITY), key=lambda pod: (-pod[0], pod[1]))
    breakers = [pod for pod in lower if pod[4]][allowed:]

    def frees_enough(gone):
        return sum(pod[2] for pod in gone) >= need[0] and sum(pod[3] for pod in gone) >= need[1]

    victims = list(lower)
    for pod in breakers + [pod for pod in lower if pod not in breakers]:
        if frees_enough(others := [each for each in victims if each != pod]):
            victims = others
    if not frees_enough(victims):
        return None
    top = max(pod[0] for pod in victims)
    cost = (
        sum(pod in breakers for pod in victims),
        top,
        sum(pod[0] + 2**31 for pod in victims),
        len(victims),
        -min(pod[1] for pod in victims if pod[0] == top),
    )
    return cost, sorted(pod[5] for pod in victims)


@given(
    st.lists(st.lists(pods, min_size=1, max_size=7), min_size=1, max_size=14),
    st.tuples(st.integers(1, 6), st.integers(1, 6)),
    st.integers(0, 2),
    st.randoms(use_true_random=True),
)
def test_the_search_equals_a_plain_one(nodes, need, allowed, random):
    world, outcomes = cluster(), []
    world.apply(budget(allowed))
    years = iter(random.sample(range(1900, 2026), 100))
    for number, drawn in enumerate(nodes):
        residents = [(pod[0], next(years), *pod[1:], f"p{number}-{index}") for index, pod in enumerate(drawn)]
        world.add_node(f"n{number}", memory=sum(pod[2] for pod in drawn), allocatable={"cpu": sum(p[1] for p in drawn)})
        for priority, year, cpu, memory, guarded, name in residents:
            labels = {"app": "guarded" if guarded else "other"}
            world.add_pod(name, {"cpu": cpu, "memory": memory}, bound_to=f"n{number}", priority=priority, labels=labels)
            world.edit(name, {"status": {"startTime": f"{year}-01-01T00:00:00Z"}})
        outcomes.append(plain_victims(residents, need, allowed))

    outcome = asyncio.run(world.try_pod("urgent", {"cpu": need[0], "memory": need[1]}, priority=PRIORITY))

    victims = outcome.attempt.preemption.victims if outcome.attempt.preemption else ()
    assert sorted(pod.name for pod in victims) == min(filter(None, outcomes), default=(None, []))[1]
