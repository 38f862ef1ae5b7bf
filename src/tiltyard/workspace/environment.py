"""The environment that workers, setup, gates and benchmarks start from."""

import os
from collections.abc import Iterable

from tiltyard.config.secrets import is_secret

# These would point a child at the user's repository, ledger or terminal session.
_WITHHELD_PREFIXES = ("GIT_", "TILTYARD_", "PYTEST_CURRENT_TEST", "PYTEST_XDIST_")
_WITHHELD = {"PWD", "OLDPWD", "TMUX", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"}

CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("GIT_SSL_CAINFO", "PIP_CERT", "AWS_CA_BUNDLE", "CODEX_CA_CERTIFICATE"),
)
"""They name the authorities that a proxy's certificate comes from."""


def clean_environment(*, secret: Iterable[str] = (), keep: Iterable[str] = ()) -> dict[str, str]:
    """This process's variables without secrets. `secret` names more of them; `keep` lets some through."""
    secret_names, kept = set(secret), {*keep, "GIT_SSL_CAINFO"}
    return {
        name: value
        for name, value in os.environ.items()
        if name in kept
        or not (is_secret(name, secret_names) or name in _WITHHELD or name.startswith(_WITHHELD_PREFIXES))
    }
