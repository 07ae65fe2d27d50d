"""Plays the daemon's part on a private engine, for pods whose fates hang together: replicas, or a gang."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from berth.engine.claim import Claim
from berth.engine.engine import Engine
from berth.engine.queue import Place
from berth.insight.explanation import Explanation, Reading, without_attempt
from berth.model.pod import PODS, Pod


async def rehearse(engine: Engine, pods: Sequence[Pod]) -> list[Explanation]:
    """What becomes of these pods if they are next in the queue. It leaves its claims in the engine."""
    _set_queue_aside(engine)
    for pod in pods:
        engine.apply(PODS, pod.key, _adopted(engine, pod))
    engine.cluster.retry(pods)

    tried: dict[str, Explanation] = {}
    claims: dict[str, Claim] = {}
    shown: set[object] = set()
    # A plugin may call up further pods, such as the rest of a gang. None needs more than a second try.
    for _ in range(2 * engine.queue.counts.total()):
        if not (outcome := await engine.step()):
            break
        pod, result = outcome.attempt.pod, outcome.result
        if isinstance(result, Claim):
            claims[pod.uid] = result
        kind = pod.spec, isinstance(result, Claim)
        reading = Reading(outcome.attempt, result.pod if isinstance(result, Claim) else result)
        tried[pod.uid] = await reading.explanation(brief=kind in shown)
        shown.add(kind)

    answers = []
    for pod in pods:
        answer = _in_the_end(engine, pod, tried.get(pod.uid), claims.get(pod.uid))
        if pod.spec.scheduler_name not in engine.profiles and answer.verdict not in ("placed", "ended"):
            note = (
                f"Its schedulerName is {pod.spec.scheduler_name}, so Berth leaves it alone. "
                f"This answer is for schedulerName {_first_profile(engine)}."
            )
            answer = replace(answer, notes=[note, *answer.notes])
        answers.append(answer)
    return answers


def _set_queue_aside(engine: Engine) -> None:
    queue = engine.queue
    queue.initial_backoff = queue.max_backoff = math.inf
    for entry in list(queue):
        if entry.place is not Place.GATED:
            queue.gate(entry, "")


def _in_the_end(engine: Engine, pod: Pod, answer: Explanation | None, claim: Claim | None) -> Explanation:
    if answer is None:
        return without_attempt(engine, _adopted(engine, pod)) or Explanation(pod.key, "waits", "It was not tried.")
    if answer.verdict == "fits" and claim and claim.failure:
        note = f"By itself it would fit on {claim.pod.node_name}."
        return Explanation(pod.key, "waits", claim.failure.message, notes=[note])
    return answer


def _adopted(engine: Engine, pod: Pod) -> Pod:
    if pod.spec.scheduler_name in engine.profiles:
        return pod
    return replace(pod, spec=replace(pod.spec, scheduler_name=_first_profile(engine)))


def _first_profile(engine: Engine) -> str:
    return next(iter(engine.profiles))
