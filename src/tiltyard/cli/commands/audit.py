"""`tiltyard audit`, `drift` and `explain`: three ways to look into release evidence."""

from pathlib import Path
from typing import Annotated

import typer

from tiltyard.cli.output import RELEASE_PANEL, JsonOption, TrustOption, finish, print_json, warn
from tiltyard.cli.release_options import (
    ChallengerOption,
    ChampionOption,
    FieldsOption,
    OptionalPolicy,
    PolicyOption,
    PreferencesOption,
    ResultFiles,
    evidence_arguments,
    reading,
)
from tiltyard.errors import Exit

app = typer.Typer()


@app.command(rich_help_panel=RELEASE_PANEL)
def audit(
    files: ResultFiles,
    policy: OptionalPolicy = None,
    champion: ChampionOption = None,
    challenger: ChallengerOption = None,
    fields: FieldsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find every row that is not half of a fair pair."""
    from tiltyard.cli.views.release_evidence import show_audit
    from tiltyard.release.evidence.audit import audit as find_problems
    from tiltyard.release.evidence.cases import Cases
    from tiltyard.release.evidence.load import load_results
    from tiltyard.release.policy.load import read_policy

    rules = read_policy(policy)
    cases = Cases(load_results(files, rules if policy else None, reading(champion, challenger, fields)))
    problems = rules.redactor().record(tuple(find_problems(cases)))
    for warning in rules.redactor().record(cases.results.warnings):
        warn(warning)
    if as_json:
        print_json({"problems": [problem.model_dump() for problem in problems], "rows": len(cases.results)})
    else:
        show_audit(problems, cases, files)
    finish(Exit.INVALID if problems else Exit.YES)


@app.command(rich_help_panel=RELEASE_PANEL)
def drift(
    old: Annotated[Path, typer.Argument(help="Preferences or results from before.")],
    new: Annotated[Path, typer.Argument(help="The same cases, judged or run again.")],
    policy: OptionalPolicy = None,
    champion: ChampionOption = None,
    challenger: ChallengerOption = None,
    fields: FieldsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show which decisions changed between two batches, and what moved underneath them."""
    from dataclasses import replace

    from tiltyard.cli.views.release_evidence import show_drift
    from tiltyard.release.drift.batches import read_batch
    from tiltyard.release.drift.changes import drift as find_drift
    from tiltyard.release.policy.load import read_policy

    rules, how = read_policy(policy), reading(champion, challenger, fields)
    how = replace(how, fields={**rules.fields, **how.fields})
    found = rules.redactor().record(find_drift(read_batch(old, how), read_batch(new, how)))
    if as_json:
        print_json(found.model_dump(mode="json"))
    else:
        show_drift(found)
    finish(found.exit_code)


@app.command(rich_help_panel=RELEASE_PANEL)
def explain(
    case: Annotated[str, typer.Argument(help="The id of one case.")],
    files: ResultFiles,
    policy: PolicyOption,
    preferences: PreferencesOption = None,
    champion: ChampionOption = None,
    challenger: ChallengerOption = None,
    fields: FieldsOption = None,
    trust: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Hand one case to its owner: versions, hashes, ordered events and the first one that caused it."""
    import shlex

    from tiltyard.cli.views.handoff import show_handoff
    from tiltyard.release.evidence.bundle import gather
    from tiltyard.release.handoff import explain as hand_over

    how = reading(champion, challenger, fields)
    replay = f"tiltyard explain {shlex.quote(case)} {evidence_arguments(files, policy, preferences, how)}"
    handoff = hand_over(gather(files, policy, preferences or (), how, trust=trust), case, replay)
    if as_json:
        print_json(handoff.model_dump(mode="json"))
    else:
        show_handoff(handoff)
