"""From an optimised graph to stages that fit a budget."""
