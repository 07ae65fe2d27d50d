"""Property tests are quick and repeatable. `pytest --hypothesis-profile=thorough` searches afresh, and longer."""

from hypothesis import HealthCheck, settings

# No deadlines: on a busy machine they measure the neighbours.
settings.register_profile(
    "quick", max_examples=50, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=2000, derandomize=False)
settings.load_profile("quick")
