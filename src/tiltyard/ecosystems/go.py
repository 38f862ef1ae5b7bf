"""Go: `go test`."""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tiltyard.ecosystems.formats import read_each, with_matches_of
from tiltyard.ecosystems.protocol import (
    Caches,
    Case,
    Conventions,
    Ecosystem,
    Folders,
    Loan,
    Reporting,
    Traces,
    config_folders,
    home_folder,
    text_of,
)
from tiltyard.records.evidence import Outcome

# Not -json, which would break a gate that reads the output itself.
_SHIM = r"""
if [ "$1" = test ]; then
    shift
    for word; do
        shift
        case $word in -failfast | -v) ;; *) set -- "$@" "$word" ;; esac
    done
    case $1 in -C) folder=$2; shift 2; set -- -C "$folder" -v "$@" ;; *) set -- -v "$@" ;; esac
    record '^(=== (RUN|PAUSE|CONT) | *--- PASS: )' "$program" test "$@"
fi
"""
_EVENT = re.compile(
    r"=== (?:RUN|CONT|NAME) +(?P<current>\S+)$|--- (?P<result>PASS|FAIL|SKIP): (?P<test>\S+) \([\d.]+s\)$"
    r"|^(?P<ending>ok|FAIL|\?) *\t(?P<package>\S+)|^\t(?P<uncovered>\S+)\t+coverage: "
)
_OUTCOMES: dict[str, Outcome] = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}
# A replaced module can stand in for the one that holds the assertions, and `use` decides what `./...` is.
_REDIRECTIONS = re.compile(r"^(replace|use|ignore) *(\([^)]*\)|.*)\n?", re.MULTILINE)


class Go(Ecosystem):
    markers = ("go.mod", ".go")
    sources = ("*.go",)
    test_modules = ("*_test.go",)
    runner_files = ("**/vendor/github.com/stretchr/testify/",)
    setup_inputs = ("go.mod", "go.sum", "go.work", "go.work.sum")
    toolchain_folders = ("$GOROOT",)
    registry_variables = r"GOPROXY|GOPRIVATE"
    runner = r"\bgo test\b|GO[)}] test\b|\bgotestsum\b"
    installer = r"go mod download"
    obstacles = (
        (
            r"module lookup disabled by GOPROXY=off|^(?:go: |\S+\.go:\d+:\d+: )\S+@v.*(?:dial tcp|: 40[13] )",
            "Go cannot get a module. Run `go mod download` in your own checkout, or as --setup",
        ),
        (r"^go: .*requires go >= (\S+)", r"it needs Go \1"),
        (r"^go: download (go\S+).*(?:not available|dial tcp)", r"Go cannot get the toolchain \1"),
        (r"does not contain main module|go\.mod file not found", "there is no Go module in that folder"),
    )

    def conventions(self, folder: Path) -> Conventions | None:
        if modules := re.findall(r"^(?:use)?[ \t]+(\.\S*)", text_of(folder / "go.work"), re.MULTILINE):
            return Conventions((f"go test {' '.join(f'{each}/...' for each in modules)}",))
        return Conventions(("go test ./...",)) if (folder / "go.mod").exists() else None

    def with_runner_settings_of(self, path: str, manifest: str, other: str) -> str:
        is_ours = path.rpartition("/")[2] in ("go.mod", "go.work")
        return with_matches_of(manifest, other, _REDIRECTIONS) if is_ours else manifest

    def reporting(self, folder: Path, env: Mapping[str, str]) -> Reporting:
        return Reporting(shims={"go": _SHIM})

    def cases(self, traces: Traces) -> list[Case] | None:
        was_recorded = any(traces.folder.glob("go.*.log"))
        verbose = [text for text in traces.transcripts("go") if was_recorded or "=== RUN " in text]
        return read_each(verbose, lambda text: _cases(_as_text(text)))

    def settings(self, env: Mapping[str, str]) -> Iterable[Path]:
        return [Path(env["GOENV"])] if env.get("GOENV") else [each / "go/env" for each in config_folders(env)]

    def caches(self, folders: Folders, env: Mapping[str, str]) -> Caches:
        written = "\n".join(map(text_of, self.settings(env)))
        own = {**dict(re.findall(r"^(\w+)=(.*)", written, re.MULTILINE)), **env}
        first_path = own.get("GOPATH", "").partition(":")[0] or home_folder(env) / "go"
        modules = Loan(
            Path(own.get("GOMODCACHE") or Path(first_path, "pkg/mod")),
            "go",
            linked=r"(?!cache/).*@v[^/]+|cache/download/.*(\.(zip|mod|info|ziphash)|/(tile|lookup)/.*\d)",
            skipped=r"cache/(vcs|lock)|.*\.(lock|partial|tmp)",
        )
        variables = {"GOCACHE": str(folders.builds / "go"), "GOMODCACHE": str(folders.downloads / "go")}
        usual = Path(
            env.get("XDG_CACHE_HOME")
            or home_folder(env) / ("Library/Caches" if sys.platform == "darwin" else ".cache")
        )
        return Caches(variables, [modules], seeds={"go": Path(own.get("GOCACHE") or usual / "go-build")})


def _as_text(transcript: str) -> str:
    """The events of `-json`, which interleave packages, as the text that they stand for."""
    by_package: dict[str, list[str]] = defaultdict(list)
    for line in transcript.split("\n"):
        event = json.loads(line) if re.fullmatch(r'\{"(Time|Action|ImportPath)":.*\}', line) else {}
        by_package[event.get("Package", "")].append(event.get("Output", "") if event else f"{line}\n")
    return "".join(text for texts in by_package.values() for text in texts)


def _cases(transcript: str) -> Iterator[Case]:
    outcomes: dict[str, Outcome] = {}
    said: dict[str, list[str]] = defaultdict(list)
    current = ""
    for line in transcript.split("\n"):
        if not (event := _EVENT.search(line)):
            said[current].append(line)
        elif event["current"]:
            current = event["current"]
            # One that starts and never ends has crashed or hung.
            outcomes.setdefault(current, "failed")
        elif event["test"]:
            outcomes[event["test"]] = _OUTCOMES[event["result"]]
        else:
            yield from _of_package(
                event["package"] or event["uncovered"], event["ending"] or "?", outcomes, said
            )
            outcomes, said, current = {}, defaultdict(list), ""


def _of_package(
    package: str, ending: str, outcomes: dict[str, Outcome], said: dict[str, list[str]]
) -> Iterator[Case]:
    failed = {test for test, outcome in outcomes.items() if outcome == "failed"}
    if ending == "?":
        yield Case(package, "empty")
    elif ending == "FAIL" and not failed:
        yield Case(package, "unloadable")
    parents = {test.rpartition("/")[0] for test in failed}
    for test, outcome in outcomes.items():
        # In a package that is `ok`, such a line came from a test that runs tests of its own.
        if test not in failed or ending == "FAIL":
            message = "\n".join(said[test]) if test in failed else ""
            yield Case(f"{package}::{test}", "passed" if test in parents else outcome, message)
