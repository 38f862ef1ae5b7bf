"""Routing: one task's route, the policy that has been learnt, and a replay of recorded outcomes."""

import itertools
import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from tiltyard.ledger.store import Ledger
from tiltyard.records.usage import dollars
from tiltyard.records.words import counted, percent, utc
from tiltyard.render import description as d
from tiltyard.render.charts import Axis, Chart, Point, Series, axis, dollar_axis, share_axis
from tiltyard.report.trend import Stretch, joined, newest_tasks, stretches
from tiltyard.routing.explanations import Belief, RoutePlan
from tiltyard.routing.policy import KindPolicy, RoutingPolicy
from tiltyard.routing.replay import Replay
from tiltyard.runs.learning.consulting import RoutePreview


def describe_route(task: str, preview: RoutePreview) -> d.Description:
    profile, plan, first = preview.profile, preview.plan, preview.first
    weak_plan, weak_first = preview.weak_plan, preview.weak_first
    steps = [
        (str(place), step.worker, d.share(step.p_accept, step.interval), dollars(step.cost_usd))
        for place, step in enumerate(plan.steps, 1)
    ]
    otherwise = weak_plan.strategy_reason if weak_plan.strategy_reason != weak_first.reason else None
    if_weak: d.Blocks = [
        f"The usual route: {otherwise}" if otherwise else None,
        f"Expected: {_prospects(weak_plan)}. Such a gate passes about {weak_plan.leak:.0%} of wrong patches.",
    ]
    blocks: d.Blocks = [
        f"Kind: {profile.kind} ({profile.kind_source}; set it with --kind). Risk: {profile.risk}.",
        d.strong(f"First: {', '.join(first.workers)}. {first.reason}"),
        d.Grid(("order", "worker", "chance, if those before fail", "cost"), steps),
        f"Then it expects to stop. {plan.stop_reason}",
        *(f"{worker} is passed over: {why}." for worker, why in preview.passed_over.items()),
        f"Expected: accepted {plan.p_accept:.0%} of the time, for {dollars(plan.expected_cost_usd)}.",
        d.Section(
            f"If no test fails on the base: {', '.join(weak_first.workers)}. {weak_first.reason}", if_weak
        ),
        _stakes(plan),
    ]
    return d.Description("Route", blocks, next_command=f"tiltyard run {shlex.quote(task)}")


def _stakes(terms: RoutePlan | RoutingPolicy) -> d.Text:
    return d.soft(
        f"An accepted task is worth {dollars(terms.worth)}: {terms.worth_reason}.\n"
        f"A wrong patch that is admitted costs {dollars(terms.wrong_cost)}."
    )


def _prospects(plan: RoutePlan) -> str:
    return f"{plan.p_right:.0%} right and {plan.p_wrong:.0%} wrong, for {dollars(plan.expected_cost_usd)}"


def describe_replay(replay: Replay) -> d.Description:
    headers = ("policy", "right", "wrong admits", "spent", "right vs strongest", "spend vs strongest")
    rows = []
    for score in replay.scores:
        shares = (percent(score.right_share, 1), percent(score.spend_share, 1))
        cells = (
            score.policy,
            f"{score.right:,.1f}",
            f"{score.wrong_rate:.1%}",
            dollars(score.cost_usd),
            *shares,
        )
        rows.append([d.strong(cell) if score.policy == "router" else cell for cell in cells])
    blocks: d.Blocks = [
        d.Grid(headers, rows),
        f"Means over {replay.seeds} shuffles of {replay.tasks:,} tasks, each from a cold start.",
        f"The strongest worker is {replay.strongest}. An accepted task is worth {dollars(replay.worth)}.",
    ]
    if replay.left_out:
        blocks.append(f"Left out, for lack of some worker's outcome or cost: {replay.left_out:,} tasks.")
    if replay.leak:
        blocks += [
            f"For every policy but the oracle, the gate passes {replay.leak:.0%} of wrong attempts.",
            f"A wrong admit costs {dollars(replay.wrong_cost)}. Admits reviewed: {replay.reviewed:.0%}.",
            "Any saving depends on the pool of workers.",
        ]
    else:
        blocks.append("Any saving assumes a perfect gate (see --leak), and depends on the pool of workers.")
    return d.Description("Replay", blocks, next_command='tiltyard route "YOUR TASK"')


# The policy.


def describe_policy(ledger: Ledger, policy: RoutingPolicy) -> d.Description:
    blocks: d.Blocks = [d.PageOnly(partial(_overview, ledger, policy))]
    if policy.kinds:
        blocks += [*map(_kind, policy.kinds), _stakes(policy)]
    else:
        advice = d.prose("Every run adds some. `tiltyard mine` starts it from this repository's history.")
        blocks.append(d.Notice("The router has no evidence yet", advice))
    return d.Description(
        "Routing policy", blocks, next_command="tiltyard costs" if policy.kinds else "tiltyard mine"
    )


def _kind(kind: KindPolicy) -> d.Card:
    headers = ("worker", "right (95% interval)", "accepted", "right in review", "unreviewed", "cost")
    beliefs = [
        (
            belief.worker,
            d.share(belief.p_right, belief.right_interval),
            f"{belief.accepted:,} of {belief.attempts:,}",
            f"{belief.right:,} of {belief.reviewed:,}" if belief.reviewed else "-",
            f"{belief.unreviewed:,}",
            _cost(belief),
        )
        for belief in kind.beliefs
    ]
    overturned = f"The gates passed work that was later found wrong: {counted(kind.overturned, 'time')}."
    facts = {
        "Expected": f"{_prospects(kind.plan)}.",
        "Why the route ends there": kind.plan.stop_reason,
        "If no test fails on the base": f"{kind.weak_plan.outline} ({_prospects(kind.weak_plan)}).",
        "Wrong patches that pass": f"{kind.leak:.0%} with a failing test, {kind.weak_leak:.0%} without.",
        "Differences": kind.differences,
        "Unsure": f"{'; '.join(kind.unsure)}." if kind.unsure else None,
    }
    return d.Card(
        (f"{kind.kind} -> {' -> '.join(kind.route)} ", d.soft(f"({counted(kind.tasks, 'task')})")),
        [
            d.blocks_instead(lambda: [d.Grid(headers, beliefs)]),
            d.Facts(facts),
            d.Caution(overturned) if kind.overturned else None,
        ],
    )


def _cost(belief: Belief) -> str:
    """First what `costs` would say. The router also counts people's time."""
    if belief.attempt_usd is None:
        return f"{dollars(belief.cost_usd)} (a guess)"
    is_more = belief.cost_usd > 1.05 * belief.attempt_usd
    rest = f", or {dollars(belief.cost_usd)} with review, waiting and follow-ups" if is_more else ""
    return f"{dollars(belief.attempt_usd)} each{rest}"


def _overview(ledger: Ledger, policy: RoutingPolicy) -> Iterator[d.Block]:
    tasks = newest_tasks(ledger)
    total = joined(tasks) if tasks else None
    if total:
        yield d.Figures(
            {
                "Newest decided tasks": f"{total.tasks:,}",
                "Accepted": percent(total.accepted / total.tasks),
                "Cost per accepted task": dollars(total.usd_per_accepted) if total.accepted else "-",
                "Needed a tournament": percent(total.tournament_share),
            }
        )
    workers = list(dict.fromkeys(belief.worker for kind in policy.kinds for belief in kind.beliefs))
    rows = [
        [
            (kind.kind, d.below(counted(kind.tasks, "task"))),
            d.strong(" → ".join(kind.route)),
            *(_on_map(kind, worker) for worker in workers),
        ]
        for kind in policy.kinds
    ]
    yield d.Section(
        "Who gets which kind of task",
        [d.Grid(["kind", "route", *map(d.strong, workers)], rows)],
        "The chance of right work, with its 95% interval."
        " A weak gate's pass is accepted only once a review finds it right.",
    )
    charts = [_right_against_cost(policy, workers), *_over_time(stretches(tasks))]
    yield d.Columns([chart for chart in charts if any(series.points for series in chart.series)])
    if total and total.cost_usd is None:
        yield d.Caution(
            "Some calls have an unknown cost."
            " The stretches that hold them are left out of the cost per accepted task."
        )


def _on_map(kind: KindPolicy, worker: str) -> d.Text:
    if not (belief := next((each for each in kind.beliefs if each.worker == worker), None)):
        return None
    (low, high), place = belief.right_interval, kind.route.index(worker) + 1 if worker in kind.route else 0
    record = [
        f"{belief.accepted:,} of {belief.attempts:,} accepted",
        _cost(belief),
        "changed lately" if belief.changes else None,
    ]
    reviews = f"{belief.right:,} of {belief.reviewed:,} right in review · {belief.unreviewed:,} unreviewed"
    parts = [
        d.strong(percent(belief.p_right)),
        d.soft(f"{low:.0%} to {high:.0%}"),
        d.strong(d.tag("first choice")) if place == 1 else d.tag(f"try {place}") if place else None,
        d.Spread(share_axis("right"), belief.right_interval, belief.p_right),
        d.below(d.joined(record, " · ")),
        d.below(reviews) if belief.reviewed else None,
    ]
    return d.joined(parts)


def _right_against_cost(policy: RoutingPolicy, workers: Sequence[str]) -> Chart:
    priced = [belief for kind in policy.kinds for belief in kind.beliefs if belief.priced]
    points: dict[str, list[Point]] = {worker: [] for worker in workers}
    for belief in priced:
        description = f"{belief.kind}: {belief.p_right:.0%} for {dollars(belief.cost_usd)}"
        points[belief.worker].append(
            Point(belief.cost_usd, belief.p_right, description, belief.right_interval)
        )
    return Chart(
        "Right work against cost",
        dollar_axis("cost of an attempt; a mark for each kind", (belief.cost_usd for belief in priced)),
        share_axis("right"),
        [Series(worker, found, joined=False) for worker, found in points.items()],
    )


def _over_time(parts: Sequence[Stretch]) -> list[Chart]:
    ends = list(itertools.accumulate(part.tasks for part in parts))
    days = dict.fromkeys(utc(part.ended_at)[:10] for part in (*parts[:1], *parts[-1:]))
    x = axis(f"tasks in order, {' to '.join(days)}", [0, *ends], lambda count: f"{count:,.0f}", whole=True)

    def chart(title: str, y: Axis, values: Sequence[float | None], label: Callable[[float], str]) -> Chart:
        points = [
            Point(end, value, f"{label(value)} over {part.tasks:,} tasks, to {utc(part.ended_at)}")
            for end, part, value in zip(ends, parts, values, strict=True)
            if value is not None
        ]
        return Chart(title, x, y, [Series(y.title, points)])

    costs, shares = [part.usd_per_accepted for part in parts], [part.tournament_share for part in parts]
    return [
        chart("Cost per accepted task", dollar_axis("cost", filter(None, costs)), costs, dollars),
        chart("Tasks that needed a tournament", share_axis("share"), shares, percent),
    ]
