"""A replay's table."""

from tiltyard.cli.output import console, new_table, plain, say, say_next
from tiltyard.records.usage import dollars
from tiltyard.routing.replay import Replay


def show_replay(replay: Replay) -> None:
    table = new_table("policy", "accepted", "spent", "accepted vs strongest", "spend vs strongest")
    for score in replay.scores:
        shares = (
            "-" if share is None else f"{share:.1%}" for share in (score.accepted_share, score.spend_share)
        )
        cells = (score.policy, f"{score.accepted:,.1f}", dollars(score.cost_usd), *shares)
        table.add_row(*(plain(cell, "bold" if score.policy == "router" else "") for cell in cells))
    console().print(table)
    say(f"Means over {replay.seeds} shuffles of {replay.tasks:,} tasks, each from a cold start.")
    say(f"The strongest worker is {replay.strongest}. An accepted task is worth {dollars(replay.worth)}.")
    if replay.left_out:
        say(f"Left out, for lack of some worker's outcome or cost: {replay.left_out:,} tasks.")
    say("Any saving assumes a perfect gate, and depends on the pool of workers.")
    say_next('tiltyard route "YOUR TASK"')
