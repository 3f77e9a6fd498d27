"""The table in docs/ops.md. Run this module to write it again."""

from pathlib import Path

import lazyops as xp
from lazyops.ops import OPS

PAGE = Path(__file__).parents[2] / "docs" / "ops.md"
MARKER = "<!-- Generated from the rows: python -m tests.ops.test_docs -->\n"
SHOWN = ("int32", "float32", "complex64")


def result_dtype(row, dtype):
    try:
        return xp.apply_op(row, *[xp.ones((), dtype=dtype)] * (row.arity + len(row.parameters))).dtype.name
    except xp.DTypeError:
        return "-"


def line(row):
    dtypes = [result_dtype(row, dtype) for dtype in SHOWN]
    meaning = " ".join(
        [row.doc.replace("|", "\\|").replace("*", "\\*"), *(f"`{p.name}`: {p.doc}." for p in row.parameters)]
    )
    gradient = "yes" if row.gradient or row.compose else "raises" if "float32" in dtypes[1] else "-"
    return f"| {row.number} | `{row.signature}` | {meaning} | {' | '.join(dtypes)} | {gradient} |\n"


def current_page():
    head = f"| number | op | meaning | {' | '.join(SHOWN)} | gradient |\n{'|---' * (len(SHOWN) + 4)}|\n"
    return PAGE.read_text("utf-8").partition(MARKER)[0] + MARKER + "\n" + head + "".join(map(line, OPS.values()))


def test_the_table_in_the_docs_is_current():
    assert PAGE.read_text("utf-8") == current_page(), "run python -m tests.ops.test_docs"


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
