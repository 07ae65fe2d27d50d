from berth.plugins.gangs.membership import GANG, POD_GROUP
from tests.support.scheduler import Scheduler


def cluster(args=None, **cpus):
    world = Scheduler(args and {"Coscheduling": args})
    for name, cpu in cpus.items():
        world.add_node(name, allocatable={"cpu": cpu})
    return world


def notes(name, minimum, **settings):
    """A gang's annotations. Write `match_policy` for `match-policy`."""
    written = {"name": name, "min_available": minimum, **settings}
    return {f"{GANG}/{key.replace('_', '-')}": value for key, value in written.items() if value is not None}


def join(world, pods, minimum, requests=None, *, priority=None, spec=None, bound_to=None, **settings):
    """Adds pods such as "g1 g2" to the gang that their first letter names."""
    for pod in pods.split():
        shape = {"priority": priority, "spec": spec, "bound_to": bound_to}
        world.add_pod(pod, requests or {"cpu": 1}, annotations=notes(pod[0], minimum, **settings), **shape)


def join_pod_group(world, pods, **shape):
    for pod in pods.split():
        world.add_pod(pod, {"cpu": 1}, labels={POD_GROUP: pod[0]}, **shape)


def names(pods):
    return " ".join(sorted(pods))
