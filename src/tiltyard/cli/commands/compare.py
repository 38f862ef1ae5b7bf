"""`tiltyard compare` and `approve`: the release verdict, and a person's release of a hold."""

from pathlib import Path
from typing import Annotated

import typer

from tiltyard.cli.output import (
    RELEASE_PANEL,
    JsonOption,
    LedgerOption,
    TrustOption,
    finish,
    print_json,
    say,
    say_next,
)
from tiltyard.cli.release_options import (
    ChallengerOption,
    ChampionOption,
    FieldsOption,
    PolicyOption,
    PreferencesOption,
    ResultFiles,
    evidence_arguments,
    reading,
)
from tiltyard.errors import Exit

app = typer.Typer()


@app.command(rich_help_panel=RELEASE_PANEL)
def compare(
    files: ResultFiles,
    policy: PolicyOption,
    preferences: PreferencesOption = None,
    champion: ChampionOption = None,
    challenger: ChallengerOption = None,
    fields: FieldsOption = None,
    approval: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: POLICY.approval.json, where it exists.")
    ] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a pull request comment.")
    ] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write an offline HTML report.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    packet: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the cutover packet.")] = None,
    observe: Annotated[
        bool, typer.Option("--observe", help="Report, and exit 0 whatever the verdict.")
    ] = False,
    self_test: Annotated[
        bool, typer.Option("--self-test", help="Plant faults, and show that they stop promotion.")
    ] = False,
    trust: TrustOption = False,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Decide whether a challenger replaces the champion: promote, hold, block or invalid. Calls no model."""
    from tiltyard.cli.views import comparison as view
    from tiltyard.release.evidence.bundle import gather
    from tiltyard.release.evidence.origin import Origin
    from tiltyard.release.gate.approval import with_approval_on_file
    from tiltyard.release.gate.verdict import compare as reach_verdict
    from tiltyard.release.reports import junit as junit_report
    from tiltyard.release.reports import markdown as markdown_report
    from tiltyard.release.terms import EXIT_CODES

    how = reading(champion, challenger, fields)
    evidence = gather(files, policy, preferences or (), how, trust=trust)
    arguments = evidence_arguments(files, policy, preferences, how)
    if self_test:
        finish(view.run_self_test(evidence, arguments, as_json))
    result = with_approval_on_file(reach_verdict(evidence), evidence.policy, policy, approval)
    reports = [
        (markdown, markdown_report.pull_request),
        (packet, markdown_report.cutover_packet),
        (junit, junit_report.junit_xml),
        (html, lambda comparison: view.html_report(comparison, evidence)),
    ]
    view.write_reports(result, reports, inputs=[*files, policy, *(preferences or ())])
    view.keep_in_ledger(result, Origin.here(files, policy, preferences or (), how, arguments), ledger)
    view.show_comparison(result, arguments, as_json)
    finish(Exit.YES if observe else EXIT_CODES[result.verdict])


@app.command(rich_help_panel=RELEASE_PANEL)
def approve(
    files: ResultFiles,
    policy: PolicyOption,
    by: Annotated[str, typer.Option(metavar="NAME", help="Who takes the decision.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why the hold may be released.")],
    preferences: PreferencesOption = None,
    champion: ChampionOption = None,
    challenger: ChallengerOption = None,
    fields: FieldsOption = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: POLICY.approval.json.")
    ] = None,
    trust: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Release a hold on exactly this evidence, in a file to commit. A block cannot be approved."""
    import shlex

    from tiltyard.release.documents import require_not_an_input
    from tiltyard.release.evidence.bundle import gather
    from tiltyard.release.gate import approval as approvals
    from tiltyard.release.gate.verdict import compare as reach_verdict
    from tiltyard.tables.writer import write_file

    how, path = reading(champion, challenger, fields), output or approvals.approval_path(policy)
    require_not_an_input(path, [*files, policy, *(preferences or ())])
    comparison = reach_verdict(gather(files, policy, preferences or (), how, trust=trust))
    approval = approvals.approve(comparison, by, reason)
    write_file(path, approval.model_dump_json(indent=2) + "\n")
    if as_json:
        return print_json({"path": str(path), **approval.model_dump(mode="json")})
    for hold in approval.holds:
        say(f"Released: {hold}")
    say(f"Commit {path}. It lapses when a result, a vote or the policy changes.")
    named = f" --approval {shlex.quote(str(output))}" if output else ""
    return say_next(f"tiltyard compare {evidence_arguments(files, policy, preferences, how)}{named}")
