"""Anthropic's and OpenAI's sign-in and model hosts, behind a proxy on loopback.

As with the real ones, a refresh token works once. This is stricter than they are in one way: a renewal
withdraws the old access token at once.
"""

import base64
import json
import ssl
import subprocess
import time
from urllib.parse import parse_qsl

from tests.support import needs
from tests.support.provider import ScriptedProvider, _Handler
from tests.support.provider_script import Fail, Raw

HOSTS = ("*.anthropic.com", "*.claude.com", "claude.ai", "*.openai.com", "chatgpt.com")
_SCOPES = ["user:inference", "user:profile"]
_ACCOUNT = {"id": "account", "plan_type": "pro", "workspace_backend_origin": "https://chatgpt.com"}


class LoginServer(ScriptedProvider):
    def __init__(self, folder):
        super().__init__()
        self.RequestHandlerClass = _ProxyHandler
        self.authority, self.tls = _certificates(folder)
        self.redeemed = []
        """Every refresh token that was presented, be it good or not."""
        self.hosts = set()
        self.renewal_seconds = 0
        self.generation = 0
        self._issue(3600)

    @property
    def env(self):
        bundles = dict.fromkeys(("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE"), str(self.authority))
        return {"HTTPS_PROXY": self.url, **bundles}

    def sign_in(self, program, home, seconds):
        """Save a login whose access token lasts for so long. Returns its file."""
        self.generation = 0
        self._issue(seconds)
        access, refresh, milliseconds = self.access_token, self.refresh_token, int(self.expires * 1000)
        name, login = {
            "claude": (
                ".claude/.credentials.json",
                {
                    "accessToken": access,
                    "refreshToken": refresh,
                    "expiresAt": milliseconds,
                    "scopes": _SCOPES,
                },
            ),
            "codex": (
                ".codex/auth.json",
                {
                    "id_token": access,
                    "access_token": access,
                    "refresh_token": refresh,
                    "account_id": "account",
                },
            ),
            "opencode": (
                ".local/share/opencode/auth.json",
                {"type": "oauth", "access": access, "refresh": refresh, "expires": milliseconds},
            ),
        }[program]
        document = {
            "claude": {"claudeAiOauth": login},
            "codex": {"tokens": login, "last_refresh": "2026-01-01T00:00:00Z"},
            "opencode": {"openai": login},
        }[program]
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(json.dumps(document))
        (home / name).chmod(0o600)
        if program == "codex":
            (home / ".codex/config.toml").write_text("[features]\nenable_request_compression = false\n")
        return home / name

    def redeem(self, token):
        with self._lock:
            self.redeemed.append(token)
            if token != self.refresh_token:
                return None
            self._issue(3600)
            tokens = {"access_token": self.access_token, "refresh_token": self.refresh_token}
        self.closing.wait(self.renewal_seconds)
        return tokens | {"id_token": tokens["access_token"], "expires_in": 3600, "scope": " ".join(_SCOPES)}

    def next_step(self, request):
        if request.key != self.access_token or time.time() > self.expires:
            return Fail(401, "OAuth token has expired.", code="token_expired")
        return super().next_step(request)

    def _issue(self, seconds):
        self.generation += 1
        self.expires = time.time() + seconds
        account = {"chatgpt_account_id": "account", "chatgpt_plan_type": "pro", "chatgpt_user_id": "user"}
        claims = {"exp": int(self.expires), "jti": self.generation, "https://api.openai.com/auth": account}
        parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims, "unsigned"))
        self.access_token = ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
        self.refresh_token = f"refresh-{self.generation}"


class _ProxyHandler(_Handler):
    def handle(self):
        try:
            super().handle()
        except ssl.SSLError:
            return
        finally:
            if isinstance(self.request, ssl.SSLSocket):
                self.request.close()

    def do_CONNECT(self):
        self.server.hosts.add(self.path.rpartition(":")[0])
        self.send_response(200)
        self.end_headers()
        self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        self.setup()
        self.close_connection = False

    def do_GET(self):
        if self.headers.get("upgrade"):
            return self._send(Raw(b"{}", 426))
        if "accounts/check" not in self.path:
            return super().do_GET()
        accounts = {"accounts": [_ACCOUNT | {"account_routing_override": "NO_CONSTRAINT"}]}
        return self._send(Raw(json.dumps(accounts).encode()))

    def do_POST(self):
        if not self.path.endswith("/oauth/token"):
            return super().do_POST()
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        form = json.loads(body) if body.startswith("{") else dict(parse_qsl(body))
        if tokens := self.server.redeem(form.get("refresh_token")):
            return self._send(Raw(json.dumps(tokens).encode()))
        if self.path.startswith("/v1/"):
            return self._send(Raw(b'{"error": "invalid_grant"}', 400))
        return self._send(Raw(b'{"error": {"code": "refresh_token_reused"}}', 401))


def _certificates(folder):
    """A throwaway authority, and a server's context with a certificate from it."""
    new = [needs.program("openssl"), "req", "-x509", "-nodes", "-days", "1", "-newkey", "ec"]
    new += ["-pkeyopt", "ec_paramgen_curve:prime256v1"]
    authority = ["-subj", "/CN=Test authority", "-keyout", "ca.key", "-out", "ca.pem"]
    server = ["-subj", "/CN=Test server", "-keyout", "server.key", "-out", "server.pem"]
    server += ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    server += ["-addext", f"subjectAltName={','.join(f'DNS:{host}' for host in HOSTS)}"]
    for arguments in (authority, server):
        subprocess.run([*new, *arguments], cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem", folder / "server.key")
    return folder / "ca.pem", context
