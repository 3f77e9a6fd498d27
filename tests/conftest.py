"""Hypothesis runs seeded. HYPOTHESIS_PROFILE=thorough draws many more examples."""

import os

from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=12, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=150)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))
