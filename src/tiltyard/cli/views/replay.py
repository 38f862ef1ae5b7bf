"""A replay's table."""

from tiltyard.cli.output import console, new_table, plain, say, say_next
from tiltyard.records.usage import dollars
from tiltyard.routing.replay import Replay


def show_replay(replay: Replay) -> None:
    table = new_table("policy", "right", "wrong admits", "spent", "right vs strongest", "spend vs strongest")
    for score in replay.scores:
        shares = (
            "-" if share is None else f"{share:.1%}" for share in (score.right_share, score.spend_share)
        )
        cells = (
            score.policy,
            f"{score.right:,.1f}",
            f"{score.wrong_rate:.1%}",
            dollars(score.cost_usd),
            *shares,
        )
        table.add_row(*(plain(cell, "bold" if score.policy == "router" else "") for cell in cells))
    console().print(table)
    say(f"Means over {replay.seeds} shuffles of {replay.tasks:,} tasks, each from a cold start.")
    say(f"The strongest worker is {replay.strongest}. An accepted task is worth {dollars(replay.worth)}.")
    if replay.left_out:
        say(f"Left out, for lack of some worker's outcome or cost: {replay.left_out:,} tasks.")
    if replay.leak:
        say(f"For every policy but the oracle, the gate passes {replay.leak:.0%} of wrong attempts.")
        say(f"A wrong admit costs {dollars(replay.wrong_cost)}. Admits reviewed: {replay.reviewed:.0%}.")
        say("Any saving depends on the pool of workers.")
    else:
        say("Any saving assumes a perfect gate (see --leak), and depends on the pool of workers.")
    say_next('tiltyard route "YOUR TASK"')
