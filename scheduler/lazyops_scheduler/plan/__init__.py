"""The frozen values that the planner hands to the runtime."""
