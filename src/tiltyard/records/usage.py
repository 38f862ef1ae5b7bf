"""What a piece of work used, in the same terms for every provider and program."""

from collections.abc import Iterable

from tiltyard.records.base import Record


class Usage(Record):
    calls: int = 0
    input_tokens: int = 0
    """Without the tokens read from, or written to, a cache."""
    output_tokens: int = 0
    """Reasoning included."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    turns: int = 0
    cost_usd: float | None = None
    """None is unknown, never free."""
    notional: bool = False
    """The dollars are list prices for work that a subscription paid for."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens + self.cache_read_tokens + self.cache_write_tokens

    @property
    def cache_hit_rate(self) -> float:
        prompt_tokens = self.tokens - self.output_tokens
        return self.cache_read_tokens / prompt_tokens if prompt_tokens else 0.0


def total_usage(parts: Iterable[Usage]) -> Usage:
    """One unknown cost makes the total unknown."""
    items = list(parts)
    costs = [item.cost_usd for item in items if item.cost_usd is not None]
    return Usage(
        calls=sum(item.calls for item in items),
        input_tokens=sum(item.input_tokens for item in items),
        output_tokens=sum(item.output_tokens for item in items),
        cache_read_tokens=sum(item.cache_read_tokens for item in items),
        cache_write_tokens=sum(item.cache_write_tokens for item in items),
        turns=sum(item.turns for item in items),
        cost_usd=sum(costs) if len(costs) == len(items) else None,
        notional=any(item.notional for item in items),
    )


def dollars(cost_usd: float | None) -> str:
    if cost_usd is None:
        return "unknown"
    return f"${cost_usd:,.2f}" if cost_usd == 0 or abs(cost_usd) >= 0.1 else f"${cost_usd:.4f}"
