"""One node on which a pod fits once all lower pods have left: which of them may stay, and what the others cost."""

import math
from collections.abc import Container, Generator, Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from berth.model.pod import Pod
from berth.model.state import NodeState
from berth.plugins.preemption.budgets import Budgets

#: Makes every priority positive, so that a further victim never lowers their sum.
_PRIORITY_OFFSET = 2**31
_LATER_THAN_ANY_START = 1e12


class Cost(NamedTuple):
    """Of a set of victims. The lesser tuple wins, and a further victim never makes it less."""

    breaches: int = 0
    top_priority: float = -math.inf
    priorities: int = 0
    victims: int = 0
    #: Of the oldest victim of the top priority.
    age: float = 0


def age(pod: Pod) -> float:
    """Greater for a pod that has run for longer. Those yet to start are the youngest, in the order of creation."""
    return -_seconds(pod.started) if pod.started else -_LATER_THAN_ANY_START - _seconds(pod.created)


@lru_cache(maxsize=4096)
def _seconds(time: str) -> float:
    try:
        return datetime.fromisoformat(time).timestamp()
    except ValueError:
        return 0


class Candidate:
    """While `trial` is not None, filter that state and `hear` whether the pod fits it. Then `victims` is complete.

    `leaving` holds the UIDs of pods that go anyway. They cost nothing, so their room is used first.
    """

    def __init__(self, state: NodeState, priority: int, budgets: Budgets, leaving: Container[str]) -> None:
        self.state, self._leaving = state, leaving
        self.victims: list[Pod] = []
        lower = sorted((pod for pod in state.pods.values() if pod.spec.priority < priority), key=_importance)
        self._breakers = budgets.breakers(pod for pod in lower if not pod.terminating and pod.uid not in leaving)
        lower.sort(key=lambda pod: (pod.uid in leaving, pod.uid not in self._breakers))
        #: No outcome on this node costs less.
        self.floor = self._cost(lower[-1:])
        self._staying = state.minus(*lower)
        self._steps = self._reprieve(lower)
        self.trial: NodeState | None = next(self._steps, None)

    @property
    def cost(self) -> Cost:
        """Of the victims found so far."""
        return self._cost(self.victims)

    def hear(self, fits: bool) -> None:
        try:
            self.trial = self._steps.send(fits)
        except StopIteration:
            self.trial = None

    def _reprieve(self, pods: Sequence[Pod]) -> Generator[NodeState, bool, None]:
        """Puts back, in order, each pod that leaves room, given that together they do not.

        Halving finds the same victims as going one by one, in a few trials each however many pods stay.
        """
        if len(pods) == 1:
            self.victims += pods
            return
        first, second = pods[: len(pods) // 2], pods[len(pods) // 2 :]
        if not (yield from self._put_back(first)):
            yield from self._reprieve(first)
            if (yield from self._put_back(second)):
                return
        yield from self._reprieve(second)

    def _put_back(self, pods: Sequence[Pod]) -> Generator[NodeState, bool, bool]:
        trial = self._staying.plus(*pods)
        if fits := (yield trial):
            self._staying = trial
        return fits

    def _cost(self, victims: Sequence[Pod]) -> Cost:
        evicted = [pod for pod in victims if pod.uid not in self._leaving]
        if not evicted:
            return Cost()
        return Cost(
            sum(pod.uid in self._breakers for pod in evicted),
            top := max(pod.spec.priority for pod in evicted),
            sum(pod.spec.priority + _PRIORITY_OFFSET for pod in evicted),
            len(evicted),
            max(age(pod) for pod in evicted if pod.spec.priority == top),
        )


def _importance(pod: Pod) -> tuple[int, bool, float, str]:
    """The most important sorts first."""
    return -pod.spec.priority, pod.terminating, -age(pod), pod.key
