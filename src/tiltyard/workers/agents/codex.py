"""`codex[:MODEL]`: OpenAI's Codex."""

import json
import os
import tomllib

from tiltyard.models.faults import classify_fault
from tiltyard.models.prices import priced
from tiltyard.records.usage import Usage
from tiltyard.records.workers import WorkerReport
from tiltyard.workers.agents.access import Access, folder_in, json_of, keys_set, says, text_of
from tiltyard.workers.agents.base import AgentWorker
from tiltyard.workers.agents.output import Json, last, objects_in, of_type
from tiltyard.workers.protocol import Assignment
from tiltyard.workspace.process import ProcessResult

_SETTINGS = ("config.toml", "*.config.toml", "AGENTS*.md", "rules", "skills")
_TOOL_ITEMS = ("command_execution", "file_change", "mcp_tool_call", "web_search")


class Codex(AgentWorker):
    program = "codex"
    how_to_install = "npm install -g @openai/codex"
    how_to_sign_in = "Run `codex login`, or set $OPENAI_API_KEY."

    def access(self) -> Access:
        home = folder_in("CODEX_HOME", ".codex")
        settings = tuple(path for pattern in _SETTINGS for path in home.glob(pattern))
        if provider := _own_provider():
            keys = keys_set(provider["env_key"].text)
            if not provider["requires_openai_auth"]:
                return Access(signed_in=bool(keys or not provider["env_key"]), keys=keys, settings=settings)
        login, keys = _login(), keys_set("CODEX_API_KEY")
        subscribed = bool(login["tokens"])
        stray_key = next(iter(keys), None) if subscribed else None
        if _borrows_openai_key():
            keys = {"CODEX_API_KEY": os.environ["OPENAI_API_KEY"]}
        return Access(
            signed_in=bool(login or keys),
            keys=keys,
            logins=(home / "auth.json",),
            settings=settings,
            subscription=subscribed and not keys,
            stray_key=stray_key,
        )

    def confirms_signed_out(self) -> bool:
        return says([self.program, "login", "status"], "Not logged in")

    def arguments(self, assignment: Assignment) -> list[str]:
        # Its own sandbox cannot start inside another.
        editing = "danger-full-access" if assignment.sandbox.enabled else "workspace-write"
        # The key must go to the server that it is meant for.
        url = os.environ.get("OPENAI_BASE_URL") if _borrows_openai_key() else None
        return [
            *("exec", "--json", "--ephemeral", "--skip-git-repo-check"),
            *("--sandbox", editing if assignment.product == "patch" else "read-only"),
            *(["--config", f"openai_base_url={json.dumps(url)}"] if url else []),
        ]

    def read(self, result: ProcessResult, assignment: Assignment) -> WorkerReport:
        events = objects_in(result.stdout)
        items = [event["item"] for event in of_type(events, "item.completed")]
        text = last(of_type(items, "agent_message"))["text"].text
        # It counts no calls. Each use of a tool took one, and so did the closing message.
        calls = sum(item["type"].text in _TOOL_ITEMS for item in items) + bool(text)
        if completed := last(of_type(events, "turn.completed")):
            return WorkerReport(text=text, usage=self._usage(completed["usage"], max(calls, 1)))
        failure = last(of_type(events, "turn.failed"))["error"] or last(of_type(events[-1:], "error"))
        fault = classify_fault(failure["message"].text) if failure else None
        was_refused = fault is not None and not calls
        usage = Usage(calls=calls, turns=calls, cost_usd=0.0 if was_refused else None)
        return WorkerReport(text=text, usage=usage, fault=fault)

    def _usage(self, tokens: Json, calls: int) -> Usage:
        read, written = tokens["cached_input_tokens"].count, tokens["cache_write_input_tokens"].count
        usage = Usage(
            calls=calls,
            turns=calls,
            input_tokens=max(tokens["input_tokens"].count - read - written, 0),
            output_tokens=tokens["output_tokens"].count,
            cache_read_tokens=read,
            cache_write_tokens=written,
        )
        model = self.model or _config()["model"].text
        return priced(usage, model, self.models, "openai") if model and usage.tokens else usage


def _config() -> Json:
    try:
        return Json(tomllib.loads(text_of(folder_in("CODEX_HOME", ".codex") / "config.toml")))
    except tomllib.TOMLDecodeError:
        return Json(None)


def _own_provider() -> Json:
    config = _config()
    return config["model_providers"][config["model_provider"].text]


def _login() -> Json:
    return json_of(folder_in("CODEX_HOME", ".codex") / "auth.json")


def _borrows_openai_key() -> bool:
    """Codex reads only $CODEX_API_KEY. The usual variable serves when there is nothing else."""
    in_keyring = _config()["cli_auth_credentials_store"].text in ("keyring", "auto")
    has_its_own = _login() or in_keyring or _own_provider() or keys_set("CODEX_API_KEY")
    return not has_its_own and bool(keys_set("OPENAI_API_KEY"))
