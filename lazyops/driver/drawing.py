"""The HTML repr of a plan: a card for each stage, with a bar for its memory."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from dask.utils import format_bytes

_MOST_CARDS = 60
_CLOSE_TO_BUDGET = 0.9


class Card(NamedTuple):
    """What is shown of one stage. All of it is plain text."""

    title: str
    details: Sequence[str]
    memory: int


def _card(number: int, card: Card, scale: int, budget: int) -> str:
    colour = "#d9822b" if card.memory > _CLOSE_TO_BUDGET * budget else "#3b8fd0"
    details = "".join(f'<div style="opacity:0.75">{escape(line)}</div>' for line in card.details)
    return (
        '<div class="stage" style="display:flex;gap:12px;align-items:center;border:1px solid #8888;'
        'border-radius:6px;padding:6px 10px">'
        f'<div style="flex:1;min-width:0;overflow-wrap:anywhere"><b>{number}. {escape(card.title)}</b>{details}</div>'
        '<div style="flex:0 0 28%">'
        f'<div class="memory" style="background:{colour};height:10px;width:{card.memory / scale:.1%}"></div>'
        f"{format_bytes(card.memory)}, {card.memory / budget:.0%} of the budget</div></div>"
    )


def plan_html(head: str, cards: Sequence[Card], budget: int) -> str:
    """Return the stages in the order in which they run. The longest bar is the plan's peak."""
    scale = max([1, *(card.memory for card in cards)])
    parts = [_card(number, card, scale, budget) for number, card in enumerate(cards[:_MOST_CARDS], 1)]
    if len(cards) > _MOST_CARDS:
        parts.append(f"<div>and {len(cards) - _MOST_CARDS:,} more, which print(plan) lists</div>")
    arrow = '<div style="padding-left:24px;line-height:1.1;opacity:0.6">&darr;</div>'
    return (
        '<div style="font:13px sans-serif;max-width:780px">'
        f'<div style="padding-bottom:6px">{escape(head)}</div>{arrow.join(parts)}</div>'
    )
