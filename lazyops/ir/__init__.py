"""The graph: immutable nodes, the facts that they carry, and the checked functions that build them."""
