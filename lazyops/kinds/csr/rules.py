"""The calls that are native on CSR chunks."""

from lazyops.kinds.base import Rule
from lazyops.kinds.csr import choosing, elementwise, moves, products, reductions

RULES: dict[str, Rule] = {**choosing.RULES, **elementwise.RULES, **moves.RULES, **products.RULES, **reductions.RULES}
