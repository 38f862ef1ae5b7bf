"""Node: jest, vitest, mocha and `node --test`."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tiltyard.ecosystems.formats import hook_cases, read_each, with_keys_of, with_statements_of
from tiltyard.ecosystems.protocol import (
    HOOKS,
    Caches,
    Case,
    Conventions,
    Ecosystem,
    Folders,
    Reporting,
    Traces,
    config_folders,
    home_folder,
    text_of,
)
from tiltyard.records.evidence import Outcome

_INSTALLERS = {
    "pnpm-lock.yaml": ("pnpm", "pnpm install --frozen-lockfile"),
    "yarn.lock": ("yarn", "yarn install"),
    "bun.lock": ("bun run", "bun install --frozen-lockfile"),
    "package-lock.json": ("npm", "npm ci"),
}
_NPM_WITHOUT_LOCK = "npm install --no-package-lock"
# Reporters pair with destinations in order, and those in NODE_OPTIONS come first.
_SHIM = r"""
export TILTYARD_NODE_SHIM="${0%/*}"
case "$NODE_TEST_CONTEXT $* " in " --test "* | " "*" --test "*)
    NODE_OPTIONS="$NODE_OPTIONS --test-reporter=\"$TILTYARD_NODE_REPORTER\""
    NODE_OPTIONS="$NODE_OPTIONS --test-reporter-destination=stderr"
    case "$*" in
        *--test-reporter-destination*) ;;
        *--test-reporter*) NODE_OPTIONS="$NODE_OPTIONS --test-reporter-destination=stdout" ;;
        *) NODE_OPTIONS="$NODE_OPTIONS --test-reporter=spec --test-reporter-destination=stdout" ;;
    esac
esac
"""
_RUNNER_KEYS = ("jest", "vitest", "mocha", "ava", "tap", "c8", "nyc")
_CHECK_SCRIPT = re.compile(r"test|check|lint|verify|spec|e2e|unit|mocha|jest|cover|^(pre|post)?ci\b")
_JEST_OUTCOMES: dict[str, Outcome] = {"passed": "passed", "failed": "failed"}
_SOURCE = re.compile(r"\.[cm]?[jt]sx?$")
_INERT = re.compile(
    r"""//[^\n]*|/\*.*?\*/|`(?:\\.|[^`\\])*`|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.DOTALL
)
_IN_SOURCE_TEST = re.compile(r"\s*if\b[^{]*import\.meta\.vitest")
_TEST_CALL = re.compile(r"\s*(await +)?(test|it|describe|suite|before\w*|after\w*)\b[.(]")


class Node(Ecosystem):
    markers = ("package.json", ".js", ".mjs", ".cjs", ".ts")
    sources = ("*.js", "*.[cm]js", "*.jsx", "*.ts", "*.[cm]ts", "*.tsx")
    test_modules = (
        "test.js",
        "test.[cm]js",
        "test-*.js",
        "test-*.[cm]js",
        "*[-_]test.js",
        "*[-_]test.[cm]js",
    )
    test_files = ("__tests__/", "__snapshots__/", "__mocks__/")
    runner_files = (
        *("jest.config.*", "jest.setup.*", "setupTests.*", "vitest.config.*", "vitest.setup.*", ".npmrc"),
        *("vitest.workspace.*", "vite.config.*", "playwright.config.*", ".mocharc*", "node.config.json"),
    )
    setup_inputs = (
        *(
            "package.json",
            "package-lock.json",
            "npm-shrinkwrap.json",
            "pnpm-*.yaml",
            "bun.lockb",
            "/patches/",
        ),
        *(".npmrc", ".yarnrc*", ".nvmrc", "**/.husky/_"),
    )
    generated = ("node_modules/", ".pnpm-store/")
    toolchain_folders = ("~/.cache/node/corepack", "$COREPACK_HOME")
    registry_variables = r"(?i:npm_config_)\S+|YARN_NPM_\w+|COREPACK_NPM_\w+|NODE_AUTH_TOKEN"
    runner = r"\b(jest|vitest|_?mocha|react-scripts test)\b|\b(node|tsx)\b.* --test\b"
    installer = r"(npm|pnpm|yarn|bun) (ci|install|i)\b|yarn$"
    clean_exit = r"\bprocess\.(exit|reallyExit)\(\s*"
    entry_point = r"\A#!|\brequire\.main\b|\bprocess\.argv"
    obstacles = (
        (r"Missing script: \"?([\w:-]+)", r"package.json has no script `\1`"),
        (
            r"Could not read package\.json|ERR_PNPM_NO_IMPORTER_MANIFEST_FOUND",
            "there is no package.json in that folder",
        ),
        (r"Cannot find module '\S*/(node_modules/[^']+)'", r"\1 is not installed"),
        (
            r"npx canceled due to missing|npm (?:error|ERR!) code (?:ENOTCACHED|EAI_AGAIN|ENOTFOUND)",
            "a package is not installed",
        ),
    )

    def conventions(self, folder: Path) -> Conventions | None:
        try:
            package = json.loads(text_of(folder / "package.json"))
            script = str(package.get("scripts", {}).get("test", ""))
        except (ValueError, AttributeError):
            return None
        places = [folder] if (folder / ".git").exists() else [folder, *_up_to_the_root(folder)]
        lock = next(
            (place / name for place in places for name in _INSTALLERS if (place / name).exists()), None
        )
        runner, install = _INSTALLERS[lock.name] if lock else ("npm", _NPM_WITHOUT_LOCK)
        needs_install = any(package.get(key) for key in ("dependencies", "devDependencies", "workspaces"))
        if script and "no test specified" not in script:
            gate = f"{runner} test"
        elif runner == "npm" and package.get("workspaces"):
            gate = "npm test --workspaces --if-present"
        elif (folder / "pnpm-workspace.yaml").exists():
            gate, needs_install = "pnpm -r test", True
        else:
            return None
        if runner == "npm" and not needs_install:
            return Conventions((gate,))
        unlocked = _NPM_WITHOUT_LOCK if runner == "npm" else install.removesuffix(" --frozen-lockfile")
        return Conventions((gate,), (install,), "node_modules", lock, (unlocked,))

    def with_tests_of(self, path: str, code: str, other: str, *, is_reported: bool) -> str:
        if not _SOURCE.search(path) or not (is_reported or "import.meta.vitest" in code + other):
            return code
        if is_reported and other and not re.search(r"\bexports?\b", other):
            return other
        return with_statements_of(
            code, other, _INERT, lambda _, bare: _IN_SOURCE_TEST.match(bare) or _TEST_CALL.match(bare)
        )

    def with_runner_settings_of(self, path: str, manifest: str, other: str) -> str:
        if path.rpartition("/")[2] != "package.json":
            return manifest
        ours, theirs = json.loads(manifest or "{}"), json.loads(other or "{}")
        scripts = {*ours.get("scripts", ()), *theirs.get("scripts", ())}
        checks = [name for name in sorted(scripts) if _CHECK_SCRIPT.search(name)]
        keys = [*((key,) for key in _RUNNER_KEYS), *(("scripts", name) for name in checks)]
        grafted = with_keys_of(ours, theirs, keys)
        return (
            manifest
            if grafted == ours
            else other
            if grafted == theirs
            else json.dumps(grafted, indent=2) + "\n"
        )

    def reporting(self, folder: Path, env: Mapping[str, str]) -> Reporting:
        hook = json.dumps(str(HOOKS / "node_hook.cjs"))
        variables = {
            "NODE_OPTIONS": f"{env.get('NODE_OPTIONS', '')} --require {hook}".strip(),
            "TILTYARD_NODE_REPORTER": str(HOOKS / "node_reporter.cjs"),
        }
        return Reporting(variables, {"node": _SHIM})

    def cases(self, traces: Traces) -> list[Case] | None:
        found = (
            read_each(traces.files("jest.*.json"), _jest_cases),
            read_each(traces.files("node.*.jsonl"), hook_cases),
        )
        return None if found == (None, None) else [case for cases in found for case in cases or ()]

    def tests_run(self, output: str) -> int | None:
        counts = re.findall(r"^[#\u2139] (?:pass|fail|cancelled) (\d+)$", output, re.MULTILINE)
        return sum(map(int, counts)) if counts else None

    def missing_modules(self, output: str) -> Iterable[str]:
        return re.findall(
            r"(?:Cannot find (?:module|package) '|Failed to load url )((?:@[\w.-]+/)?\w[\w.-]*)", output
        )

    def settings(self, env: Mapping[str, str]) -> Iterable[Path]:
        home = home_folder(env)
        chosen = env.get("NPM_CONFIG_USERCONFIG") or env.get("npm_config_userconfig")
        others = (home / name for name in (".yarnrc", ".yarnrc.yml", ".bunfig.toml"))
        return [Path(chosen or home / ".npmrc"), *others, config_folders(env)[0] / "pnpm/rc"]

    def caches(self, folders: Folders, env: Mapping[str, str]) -> Caches:
        # A hard link from pnpm's store would let an edit in node_modules change the store.
        variables = {"npm_config_package_import_method": "clone-or-copy"}
        variables["TILTYARD_JEST_CACHE"] = str(folders.builds / "jest")
        variables["NODE_COMPILE_CACHE"] = str(folders.builds / "node")
        if own := folders.installer_caches:
            variables |= {"npm_config_cache": f"{own}/npm", "YARN_CACHE_FOLDER": f"{own}/yarn"}
        return Caches(variables)


def _up_to_the_root(folder: Path) -> Iterator[Path]:
    for parent in folder.parents:
        yield parent
        if (parent / ".git").exists():
            return


def _jest_cases(report: str) -> Iterator[Case]:
    """Vitest writes jest's format."""
    for suite in json.loads(report)["testResults"]:
        file = str(suite["name"])
        if not suite["assertionResults"] and suite["status"] == "failed":
            yield Case(file, "unloadable", str(suite.get("message", "")), file)
        for test in suite["assertionResults"]:
            message = "".join(test.get("failureMessages") or ()).partition("\n    at ")[0]
            yield Case(
                f"{file}::{test['fullName'].strip()}",
                _JEST_OUTCOMES.get(test["status"], "skipped"),
                message,
                file,
            )
