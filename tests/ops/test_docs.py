"""The op table in docs/reference.md. Run this module to write it again."""

from collections import defaultdict
from pathlib import Path

import lazyops as xp
from lazyops.ops import OPS

PAGE = Path(__file__).parents[2] / "docs" / "reference.md"
START = "<!-- Generated from the rows: python -m tests.ops.test_docs -->\n"
END = "<!-- End of what is generated -->\n"
SHOWN = ("int32", "float32", "complex64")


def result_dtype(row, dtype):
    try:
        return xp.apply_op(row, *[xp.ones((), dtype=dtype)] * (row.arity + len(row.parameters))).dtype.name
    except xp.DTypeError:
        return "-"


def table():
    groups = defaultdict(list)
    for row in OPS.values():
        groups[tuple(result_dtype(row, dtype) for dtype in SHOWN)].append(f"`{row.name}` ({row.number})")
    lines = [f"| ops | {' | '.join(SHOWN)} |", "|---" * (len(SHOWN) + 1) + "|"]
    return lines + [f"| {', '.join(names)} | {' | '.join(dtypes)} |" for dtypes, names in groups.items()]


def meanings():
    """Describe the ops that have no function to do so."""
    rows = [row for row in OPS.values() if not hasattr(xp, row.name) and row.name not in xp.special.__all__]
    return [f"- `{row.signature}`: " + row.doc.removeprefix("Return ").replace("*", "\\*") for row in rows]


def current_page():
    page = PAGE.read_text("utf-8")
    generated = "\n".join(["", *table(), "", "These have no function of their own:", "", *meanings(), "", ""])
    return page.partition(START)[0] + START + generated + END + page.partition(END)[2]


def test_the_table_in_the_docs_is_current():
    assert PAGE.read_text("utf-8") == current_page(), "run python -m tests.ops.test_docs"


def test_only_nextafter_lacks_a_gradient_as_the_docs_say():
    floating = [row for row in OPS.values() if result_dtype(row, "float32") == "float32"]
    assert [row.name for row in floating if not (row.gradient or row.compose)] == ["nextafter"]


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
