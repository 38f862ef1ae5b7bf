"""The market strategy's scoreboard: rival companies, priced by verified gains alone."""

from collections.abc import Sequence

from tiltyard.optimize.arms import Arm
from tiltyard.records.base import Record
from tiltyard.records.measuring import Measurement

OPENING_PRICE = 100.0


class Company(Record):
    name: str
    rank: int
    price: float
    gap: float
    """To the leader, as a share of the leader's price."""


def company_names(workers: Sequence[str]) -> list[str]:
    """One for each seat. A worker with several seats runs several companies."""
    return [
        f"{worker} {workers[: place + 1].count(worker)}" if workers.count(worker) > 1 else worker
        for place, worker in enumerate(workers)
    ]


def standings(arm: Arm) -> list[Company]:
    """Best first. Empty for an arm that is no market."""
    prices: dict[str, float] = {}
    for started in arm.rounds:
        passed = {each.attempt_id: each.findings for each in arm.attempts(started) if each.status == "passed"}
        for seat in started.seats:
            if seat.company:
                found = passed[seat.attempt_id].measurement if seat.attempt_id in passed else None
                prices[seat.company] = prices.get(seat.company, OPENING_PRICE) * (
                    _speed_up(found) if found else 1
                )
    return [
        Company(
            name=name,
            rank=1 + sum(other > price for other in prices.values()),
            price=price,
            gap=1 - price / max(prices.values()),
        )
        for name, price in sorted(prices.items(), key=lambda item: -item[1])
    ]


def bulletin(arm: Arm, company: str, pivot_overlap: float | None) -> str:
    """What one company is told before a round."""
    lines = [
        f"You are {company}, one of several rival companies with this same goal. Your share price compounds "
        "the gains that the referee verifies. The leader's work is merged into everyone's base."
    ]
    if companies := standings(arm):
        own = next(each for each in companies if each.name == company)
        lines.append(f"You rank {own.rank} of {len(companies)}, {own.gap:.1%} behind the leader.")
        lines += [f"  {each.rank}. {each.name}: {each.price:.2f}" for each in companies]
    if pivot_overlap is not None and (rival := _followed(arm, company, companies, pivot_overlap)):
        lines.append(f"Your last patch overlapped that of {rival}. Pivot: try a different mechanism.")
    return "\n".join(lines)


def _followed(arm: Arm, company: str, companies: Sequence[Company], limit: float) -> str | None:
    """A company ahead of this one whose last patch was much the same."""
    if not arm.endings:
        return None
    names = [each.name for each in companies]
    owners = {seat.attempt_id: seat.company for seat in arm.rounds[-1].seats}
    alike = [
        {owners[each.first], owners[each.second]} for each in arm.endings[-1].overlaps if each.share >= limit
    ]
    return next((rival for rival in names[: names.index(company)] if {rival, company} in alike), None)


def _speed_up(found: Measurement) -> float:
    return 1 + found.gain if found.metric.higher_is_better else 1 / (1 - found.gain)
