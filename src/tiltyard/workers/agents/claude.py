"""`claude[:MODEL]`: Claude Code."""

import os
from pathlib import Path

from tiltyard.models.faults import classify_fault
from tiltyard.models.prices import cost_at, own_price
from tiltyard.records.usage import Usage, total_usage
from tiltyard.records.workers import ProviderFault, WorkerReport
from tiltyard.workers.agents.access import Access, folder_in, json_of, keys_set, says, vendor_keys
from tiltyard.workers.agents.base import AgentWorker
from tiltyard.workers.agents.output import Json, last, objects_in, of_type
from tiltyard.workers.protocol import Assignment
from tiltyard.workspace.process import ProcessResult

_SETTINGS = ("settings.json", "CLAUDE.md", "agents", "commands", "rules", "skills")
_CLOUDS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")


class Claude(AgentWorker):
    program = "claude"
    how_to_install = "npm install -g @anthropic-ai/claude-code"
    how_to_sign_in = "Run `claude auth login`, or set $ANTHROPIC_API_KEY."

    def access(self) -> Access:
        home = folder_in("CLAUDE_CONFIG_DIR", ".claude")
        state = (home if os.environ.get("CLAUDE_CONFIG_DIR") else Path.home()) / ".claude.json"
        login, account = home / ".credentials.json", json_of(state)
        billed, token = (
            keys_set("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY"),
            keys_set("CLAUDE_CODE_OAUTH_TOKEN"),
        )
        cloud = keys_set(*_CLOUDS)
        # On macOS the login is in the keychain, and only the account is on disk.
        has_account = account["oauthAccount"] and not account["primaryApiKey"]
        subscribed = bool(token or json_of(login)["claudeAiOauth"] or has_account) and not cloud
        cloud_keys = vendor_keys("bedrock") if "CLAUDE_CODE_USE_BEDROCK" in cloud else {}
        return Access(
            signed_in=bool(subscribed or billed or cloud or account["primaryApiKey"]),
            keys=billed | token | cloud_keys | keys_set("ANTHROPIC_CUSTOM_HEADERS"),
            logins=(login,),
            settings=(state, *(home / name for name in _SETTINGS)),
            subscription=subscribed and not billed,
            stray_key=next(iter(billed), None) if subscribed else None,
        )

    def confirms_signed_out(self) -> bool:
        return says([self.program, "auth", "status"], '"loggedIn": false')

    def arguments(self, assignment: Assignment) -> list[str]:
        edits = ["--permission-mode", "acceptEdits", "--allowedTools", "Bash"]
        return [
            *("--print", "--output-format", "stream-json", "--verbose"),
            *(edits if assignment.product == "patch" else ["--tools", ""]),
            *(["--max-turns", str(self.spec.max_turns)] if self.spec.max_turns else []),
            *("--no-session-persistence", "--strict-mcp-config"),
        ]

    def defaults(self, assignment: Assignment) -> dict[str, str]:
        # Left alone, it retries a wrong key for three minutes.
        return {"DISABLE_AUTOUPDATER": "1", "CLAUDE_CODE_MAX_RETRIES": "4"}

    def read(self, result: ProcessResult, assignment: Assignment) -> WorkerReport:
        events = objects_in(result.stdout)
        replies = {event["message"]["id"].text for event in of_type(events, "assistant")}
        if not (summary := last(of_type(events, "result"))):
            return WorkerReport(usage=Usage(calls=len(replies)), fault=_fault_being_retried(last(events)))
        usage = self._usage(summary, len(replies))
        if not summary["is_error"]:
            refused = sorted({denial["tool_name"].text for denial in summary["permission_denials"].elements})
            warnings = [f"claude's settings refused it these tools: {', '.join(refused)}."] if refused else []
            return WorkerReport(text=summary["result"].text, usage=usage, warnings=tuple(warnings))
        said = summary["result"].text or "; ".join(error.text for error in summary["errors"].elements)
        # A provider's failure has the subtype "success"; the program's own limits have others.
        if summary["subtype"].text == "success" or summary["terminal_reason"].text == "api_error":
            return WorkerReport(usage=usage, fault=classify_fault(said, summary["api_error_status"].status))
        return WorkerReport(usage=usage, error=f"stopped: {said or summary['subtype'].text}")

    def _usage(self, summary: Json, replies: int) -> Usage:
        by_model = [self._model_usage(name, used) for name, used in summary["modelUsage"].members.items()]
        tokens, turns = summary["usage"], summary["num_turns"].count
        overall = Usage(
            input_tokens=tokens["input_tokens"].count,
            output_tokens=tokens["output_tokens"].count,
            cache_read_tokens=tokens["cache_read_input_tokens"].count,
            cache_write_tokens=tokens["cache_creation_input_tokens"].count,
            cost_usd=summary["total_cost_usd"].number,
        )
        # Only the figures by model include subagents.
        return total_usage(by_model or [overall]).model_copy(
            update={"calls": replies or turns, "turns": turns}
        )

    def _model_usage(self, name: str, used: Json) -> Usage:
        usage = Usage(
            input_tokens=used["inputTokens"].count,
            output_tokens=used["outputTokens"].count,
            cache_read_tokens=used["cacheReadInputTokens"].count,
            cache_write_tokens=used["cacheCreationInputTokens"].count,
        )
        price = own_price(name, self.models, "anthropic")
        return usage.model_copy(
            update={"cost_usd": cost_at(price, usage) if price else used["costUSD"].number}
        )


def _fault_being_retried(event: Json) -> ProviderFault | None:
    if event["subtype"].text != "api_retry":
        return None
    said = f"claude was still trying to connect to its provider: {event['error'].text}"
    return classify_fault(said, event["error_status"].status)
