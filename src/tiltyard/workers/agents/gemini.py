"""`gemini[:MODEL]`: Google's Gemini CLI."""

import json
import re

from tiltyard.models.faults import classify_fault
from tiltyard.models.prices import priced
from tiltyard.records.usage import Usage, total_usage
from tiltyard.records.workers import ProviderFault, WorkerReport
from tiltyard.workers.agents.access import Access, folder_in, json_of, keys_set
from tiltyard.workers.agents.base import AgentWorker
from tiltyard.workers.agents.output import Json, last, objects_in
from tiltyard.workers.protocol import Assignment
from tiltyard.workspace.process import ProcessResult

_SETTINGS = ("settings.json", "GEMINI.md", ".env", "google_accounts.json", "policies", "skills")
_LOGINS = ("oauth_creds.json", "gemini-credentials.json")
_OWN_FAILURES = ("FatalTurnLimitedError", "FatalToolExecutionError")
# It never says that a retry worked, so only a long row of them shows that the provider is down.
_LATE_RETRY = re.compile(r"(?:[3-9]|\d\d) failed")


class Gemini(AgentWorker):
    program = "gemini"
    how_to_install = "npm install -g @google/gemini-cli"
    how_to_sign_in = "Run `gemini` once and sign in, or set $GEMINI_API_KEY."

    def access(self) -> Access:
        home = folder_in("GEMINI_CLI_HOME", "") / ".gemini"
        method = json_of(home / "settings.json")["security"]["auth"]["selectedType"].text
        logins = tuple(home / name for name in _LOGINS)
        keys = {} if method == "oauth-personal" else keys_set("GEMINI_API_KEY", "GOOGLE_API_KEY")
        has_login = logins[0].exists()
        elsewhere = keys_set("GOOGLE_GENAI_USE_VERTEXAI") or (home / ".env").exists()
        return Access(
            signed_in=bool(method or keys or has_login or elsewhere),
            keys=keys | keys_set("GEMINI_CLI_CUSTOM_HEADERS"),
            logins=logins,
            settings=tuple(home / name for name in _SETTINGS),
            subscription=method == "oauth-personal" or (has_login and not (method or keys or elsewhere)),
            stray_key=next(iter(keys), None) if has_login else None,
        )

    def arguments(self, assignment: Assignment) -> list[str]:
        # No milder mode offers a shell to run tests in.
        approval = "yolo" if assignment.product == "patch" else "default"
        return ["--skip-trust", "--approval-mode", approval, "--output-format", "json"]

    def defaults(self, assignment: Assignment) -> dict[str, str]:
        """Given a base URL, it uses its key only once settings have chosen that way to sign in."""
        if not {"GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"} <= {*self.access().keys, *assignment.env}:
            return {}
        settings = assignment.scratch / "gemini-defaults.json"
        settings.write_text(json.dumps({"security": {"auth": {"selectedType": "gemini-api-key"}}}))
        return {"GEMINI_CLI_SYSTEM_DEFAULTS_PATH": str(settings)}

    def read(self, result: ProcessResult, assignment: Assignment) -> WorkerReport:
        summary = last(objects_in(result.stdout))
        by_model = [self._usage(name, used) for name, used in summary["stats"]["models"].members.items()]
        report = WorkerReport(text=summary["response"].text, usage=total_usage(by_model or [Usage()]))
        error = summary["error"] or (Json(None) if result.ok else last(objects_in(result.stderr))["error"])
        if error["type"].text in _OWN_FAILURES:
            return report.model_copy(update={"error": f"stopped: {error['message'].text}"})
        if error:
            fault = classify_fault(error["message"].text, error["code"].status)
            return report.model_copy(update={"fault": fault})
        return report.model_copy(update={"fault": _fault_being_retried(result)})

    def _usage(self, model: str, used: Json) -> Usage:
        tokens, calls = used["tokens"], used["api"]["totalRequests"].count
        usage = Usage(
            calls=calls,
            turns=max(calls - used["api"]["totalErrors"].count, 0),
            input_tokens=max(tokens["prompt"].count - tokens["cached"].count, 0) + tokens["tool"].count,
            output_tokens=tokens["candidates"].count + tokens["thoughts"].count,
            cache_read_tokens=tokens["cached"].count,
        )
        return priced(usage, model, self.models, "google")


def _fault_being_retried(result: ProcessResult) -> ProviderFault | None:
    retries = re.findall(r"^Attempt (.+)", result.stderr, re.MULTILINE)
    if result.timed_out and retries and _LATE_RETRY.match(retries[-1]):
        return classify_fault(f"Try {retries[-1]}")
    return None
