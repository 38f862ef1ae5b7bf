"""Signing in to a model through AWS, Google Cloud or Azure: the variables, files and hosts that takes."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Cloud:
    keys: Mapping[str, str]
    files: tuple[Path, ...]
    hosts: tuple[str, ...]


def cloud_of(name: str, env: Mapping[str, str]) -> Cloud:
    """For a vendor or a setting with `bedrock`, `vertex` or `azure` in its name, or the like. Else empty."""
    for words, cloud in ((("bedrock", "aws", "mantle"), _aws), (("vertex", "google_cloud"), _google)):
        if any(word in name.lower() for word in words):
            return cloud(env)
    return _azure(env) if "azure" in name.lower() or "foundry" in name.lower() else Cloud({}, (), ())


def hosts_in(urls: Iterable[str | None]) -> tuple[str, ...]:
    """Each with its port, if it names one."""
    found = (
        re.match(r"https?://(?:[^/]*@)?((?:[\w.-]+|\[[\da-f:]+\])(?::\d+)?)(?:[/?]|$)", url or "", re.I)
        for url in urls
    )
    return tuple(each[1].lower() for each in found if each)


def files_in(env: Mapping[str, str], *names: str) -> tuple[Path, ...]:
    """Those that these variables name."""
    return tuple(Path(env[name]) for name in names if env.get(name, "").startswith("/"))


def _aws(env: Mapping[str, str]) -> Cloud:
    keys = _starting(env, "AWS_", "ANTHROPIC_AWS_")
    named = files_in(env, *(name for name in keys if name.endswith(("_FILE", "_BUNDLE"))))
    region = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION")
    services = ("bedrock-runtime", "bedrock", "sts", "oidc", "portal.sso")
    # A profile may name the region, and its sign-in may be in another.
    is_certain = region and not (Path.home() / ".aws/config").exists()
    hosts = (
        [f"{service}.{region}.amazonaws.com" for service in services] if is_certain else ["*.amazonaws.com"]
    )
    urls = (value for name, value in keys.items() if "_URL" in name or name.endswith("_FULL_URI"))
    return Cloud(keys, (Path.home() / ".aws", *named), (*hosts, "*.api.aws", *hosts_in(urls)))


def _google(env: Mapping[str, str]) -> Cloud:
    settings = Path(env.get("CLOUDSDK_CONFIG") or Path.home() / ".config/gcloud")
    files = files_in(env, "GOOGLE_APPLICATION_CREDENTIALS") or (
        settings / "application_default_credentials.json",
    )
    places = ("CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION", "GOOGLE_VERTEX_LOCATION", "VERTEXAI_LOCATION")
    regions = {value for name, value in env.items() if name in places or name.startswith("VERTEX_REGION_")}
    hosts = [f"{region}-aiplatform" for region in sorted(regions - {"global"} or {"us-east5", "us-central1"})]
    hosts += ["aiplatform", "*.rep", "oauth2", "sts", "iamcredentials", "www"]
    keys = _starting(env, "GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_AUTH_")
    return Cloud(keys, files, tuple(f"{host}.googleapis.com" for host in hosts))


def _azure(env: Mapping[str, str]) -> Cloud:
    keys = _starting(env, "AZURE_", "ANTHROPIC_FOUNDRY_")
    named = files_in(env, "AZURE_FEDERATED_TOKEN_FILE", "AZURE_CLIENT_CERTIFICATE_PATH", "AZURE_CONFIG_DIR")
    domains = {"ANTHROPIC_FOUNDRY_RESOURCE": "services.ai", "AZURE_RESOURCE_NAME": "openai"}
    hosts = [f"{env[name]}.{domain}.azure.com" for name, domain in domains.items() if env.get(name)]
    hosts += hosts_in([env.get("AZURE_API_BASE"), env.get("AZURE_AUTHORITY_HOST")])
    return Cloud(keys, (Path.home() / ".azure", *named), (*hosts, "login.microsoftonline.com"))


def _starting(env: Mapping[str, str], *prefixes: str) -> dict[str, str]:
    return {name: value for name, value in env.items() if name.startswith(prefixes)}
