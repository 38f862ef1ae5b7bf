"""A route and the routing policy in the terminal."""

import shlex

from tiltyard.cli.output import console, new_table, plain, say, say_next
from tiltyard.records.usage import dollars
from tiltyard.routing.explanations import Belief, Step
from tiltyard.routing.policy import Policy
from tiltyard.runs.learning.preview import RoutePreview


def show_route(task: str, preview: RoutePreview) -> None:
    profile, plan = preview.profile, preview.plan
    say(f"Kind: {profile.kind} ({profile.kind_source}; set it with --kind). Risk: {profile.risk}.")
    say(f"First: {', '.join(preview.first.workers)}. {preview.first.reason}", "bold")
    table = new_table("order", "worker", "chance, if those before fail", "cost")
    for place, step in enumerate(plan.steps, 1):
        table.add_row(str(place), plain(step.worker), _chance(step), dollars(step.cost_usd))
    console().print(table)
    say(f"Then it stops. {plan.stop_reason}")
    for worker, why in preview.passed_over.items():
        say(f"{worker} is passed over: {why}.")
    say(f"Expected: accepted {plan.p_accept:.0%} of the time, for {dollars(plan.expected_cost_usd)}.")
    say(f"An accepted task is worth {dollars(plan.worth)}: {plan.worth_reason}.", "dim")
    say_next(f"tiltyard run {shlex.quote(task)}")


def show_policy(policy: Policy) -> None:
    if not policy.kinds:
        say("The router has no evidence yet. Every run adds some, and the repository's history can start it.")
        say_next("tiltyard mine")
        return
    for kind in policy.kinds:
        say(f"{kind.kind} -> {' -> '.join(kind.route)}   (tasks: {kind.tasks:,})", "bold")
        table = new_table("worker", "accepted (95% interval)", "evidence", "cost")
        for belief in kind.beliefs:
            cost = dollars(belief.cost_usd) + ("" if belief.priced else " (a guess)")
            table.add_row(
                plain(belief.worker), _chance(belief), f"{belief.accepted:,} of {belief.attempts:,}", cost
            )
        console().print(table)
        if kind.overturned:
            say(f"The gates passed work that people later overturned: {kind.overturned} times.", "yellow")
        if kind.unsure:
            say(f"Unsure: {'; '.join(kind.unsure)}.\n", "dim")
    say(f"An accepted task is worth {dollars(policy.worth)}: {policy.worth_reason}.", "dim")
    say_next("tiltyard costs")


def _chance(estimate: Step | Belief) -> str:
    low, high = estimate.interval
    return f"{estimate.p_accept:.0%} ({low:.0%} to {high:.0%})"
