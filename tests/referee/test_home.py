"""Mirrors in the home folder apply everywhere. Their tokens reach setup alone."""

import hashlib
import json
import shutil
import subprocess
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support import needs, toolchains
from tests.support.repos import FIX, QUICK_GATE, Repo, statuses

MIRROR, TOKEN = "mirror.example.com", "s3cr3t-0123456789"
SETTINGS = {
    ".npmrc": f"registry=https://{MIRROR}/\n//{MIRROR}/:_authToken={TOKEN}\n",
    ".yarnrc.yml": f'npmRegistryServer: "https://{MIRROR}"\nnpmAuthToken: {TOKEN}\n',
    ".config/pip/pip.conf": f"[global]\r\nindex-url = https://me:{TOKEN}@{MIRROR}/simple\r\n",
    ".config/uv/uv.toml": f'[[index]]\nurl = "https://{TOKEN}@{MIRROR}/simple"\n',
    ".config/go/env": f"GOPROXY=https://me:{TOKEN}@{MIRROR}\n",
    ".cargo/config.toml": f'[registries]\nown = {{ index = "https://{MIRROR}/", token = "{TOKEN}" }}\n',
    ".m2/settings.xml": (
        f"<settings><servers><server><id>own</id>\n<password>{TOKEN}</password></server></servers>"
        f"<mirrors><mirror><url>https://{MIRROR}</url></mirror></mirrors></settings>\n"
    ),
    ".gradle/gradle.properties": f"repoUrl=https://{MIRROR}\nrepoPassword={TOKEN}\n",
    ".gradle/init.d/own.gradle": f"maven {{ url '{MIRROR}'\ncredentials {{\n password '{TOKEN}'\n}} }}\n",
}


def test_each_tools_settings_apply_and_only_setup_sees_their_tokens(repo, shell):
    needs.sandbox()
    secret_only = {
        ".cargo/credentials.toml": f'token = "{TOKEN}"',
        ".netrc": f"machine {MIRROR} password {TOKEN}\nmachine bank password unrelated1\n",
    }
    repo.write({shell.home / name: text for name, text in (SETTINGS | secret_only).items()})
    every = "for file in {}; do grep -q {} $HOME/$file || exit 1; done".format
    snoop = "cat " + " ".join(f"$HOME/{name}" for name in (*SETTINGS, *secret_only)) + " 2>/dev/null"
    setup = f"{every(' '.join([*SETTINGS, *secret_only]), 's3cr3t')}; ! grep -q bank $HOME/.netrc"
    gate = f"{every(' '.join(SETTINGS), MIRROR)}; ! {snoop} | grep -q s3cr3t && {QUICK_GATE}"
    run = repo.run(f"{snoop} | cut -c1-200 | tr a-z A-Z; {FIX}", setup=[setup], gates=[gate])
    seen = repo.text(run.attempts[0].log_id)
    assert (statuses(run), MIRROR.upper() in seen, TOKEN.upper() in seen) == (["passed"], True, False)


@pytest.mark.parametrize("confined", [True, False])
def test_a_token_in_a_variable_reaches_setup_alone_and_no_log(repo, shell, monkeypatch, confined):
    (shell.home / ".npmrc").write_text(f"//{MIRROR}/:_authToken=${{NPM_LOGIN}}\n")
    monkeypatch.setenv("NPM_LOGIN", TOKEN)
    monkeypatch.setenv("PIP_INDEX_URL", f"https://me:other-{TOKEN}@{MIRROR}/simple")
    setup = 'test -n "$NPM_LOGIN" && echo $PIP_INDEX_URL | grep s3cr3t > url'
    gate = f"cat url; echo $PIP_INDEX_URL | grep -q {MIRROR} && ! env | grep -q s3cr3t && {QUICK_GATE}"
    run = repo.run(FIX, setup=[setup], gates=[gate], sandbox=confined)
    log = repo.text(run.attempts[0].findings.gates[0].log_id)
    assert (statuses(run), "[redacted]" in log, "s3cr3t" in log) == (["passed"], True, False)


@pytest.mark.parametrize("confined", [True, False])
def test_the_users_maven_repository_is_lent_and_an_install_stays_out_of_it(shell, confined):
    repo, jar = Repo(shell.cwd, {"pom.xml": "<project/>"}), ".m2/repository/dep/1/dep-1.jar"
    snapshot = ".m2/repository/own/1-SNAPSHOT/own-1-SNAPSHOT.jar"
    repo.write({shell.home / jar: "dependency", shell.home / snapshot: "the user's"})
    own = "$MAVEN_USER_HOME/.."
    gate = f"grep -q dependency {own}/{jar} && test -e done && grep -q user {own}/{snapshot}"
    gate += (
        f" && echo spoiled > {own}/{snapshot}"
        + "; code=$?"
        + (f"; echo spoiled > {own}/{jar}" * confined)
        + "; exit $code"
    )
    run = repo.run("touch done", attempts=1 + confined, concurrency=1, gates=[gate], sandbox=confined)
    assert statuses(run) == ["passed"] * (1 + confined)
    assert [(shell.home / name).read_text() for name in (jar, snapshot)] == ["dependency", "the user's"]


def test_a_go_module_that_the_user_has_downloaded_serves_offline(shell, monkeypatch):
    toolchains.use(shell, "go", monkeypatch)
    proxy = shell.home / "proxy/example.com/dep/@v"
    proxy.mkdir(parents=True)
    (proxy / "v1.0.0.mod").write_text("module example.com/dep\n")
    with zipfile.ZipFile(proxy / "v1.0.0.zip", "w") as archive:
        archive.writestr("example.com/dep@v1.0.0/dep.go", "package dep\nconst Five = 5\n")
    files = {
        "go.mod": "module calc\ngo 1.20\nrequire example.com/dep v1.0.0\n",
        "calc.py": "a - b",
        "calc.go": 'package calc\nimport "example.com/dep"\nconst Five = dep.Five\n',
    }
    repo = Repo(shell.cwd, files)
    downloading = {"GOPROXY": f"file://{shell.home}/proxy", "GOSUMDB": "off", "GOFLAGS": "-modcacherw"}
    subprocess.run(["go", "mod", "tidy"], env=shell.env | downloading, check=True)
    assert statuses(repo.run(FIX, gates=[f"go build ./... && {QUICK_GATE}"])) == ["passed"]


def test_a_crate_that_the_user_has_downloaded_serves_offline(shell, monkeypatch):
    toolchains.use(shell, "cargo", monkeypatch)
    registry, manifest = (
        shell.home / "registry",
        '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'.format,
    )
    repo = Repo(
        shell.cwd,
        {
            "Cargo.toml": manifest("calc") + '[dependencies]\ndep = "1"\n',
            "src/lib.rs": "pub use dep::FIVE;",
            "calc.py": "a - b",
        },
    )
    repo.write(
        {
            registry / "dep-1.0.0/Cargo.toml": manifest("dep"),
            registry / "dep-1.0.0/src/lib.rs": "pub const FIVE: u8 = 5;",
        }
    )
    crate = Path(shutil.make_archive(registry / "crate", "gztar", registry, "dep-1.0.0"))
    entry = {
        "name": "dep",
        "vers": "1.0.0",
        "deps": [],
        "features": {},
        "cksum": hashlib.sha256(crate.read_bytes()).hexdigest(),
    }
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=registry)
    ) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        mirror = f'[source.crates-io]\nreplace-with = "own"\n[source.own]\nregistry = "sparse+{url}/"\n'
        repo.write(
            {
                registry / "config.json": json.dumps({"dl": f"{url}/{crate.name}?{{crate}}"}),
                registry / "3/d/dep": json.dumps(entry),
                shell.home / ".cargo/config.toml": mirror,
            }
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        subprocess.run(["cargo", "fetch"], env=shell.env | {"CARGO_NET_OFFLINE": "false"}, check=True)
        server.shutdown()
    assert statuses(repo.run(FIX, gates=[f"cargo build && {QUICK_GATE}"])) == ["passed"]
