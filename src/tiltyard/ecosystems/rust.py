"""Rust: `cargo test` and nextest, with tests that live in source files and in documentation."""

import re
import shutil
import tomllib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from tiltyard.ecosystems.formats import blanked, closing_bracket, with_toml_keys_of
from tiltyard.ecosystems.protocol import (
    Caches,
    Case,
    Conventions,
    Ecosystem,
    Folders,
    Loan,
    Reporting,
    Traces,
    beside,
    home_folder,
    text_of,
)
from tiltyard.records.evidence import WHOLE_BUILD, Outcome

_SHIM = r"""
merged() { "$@" 2>&1; }
for command; do case $command in [+-]*) ;; *) break ;; esac; done
case " $* " in *" --no-run "* | *" --list "* | *" --message-format"*) command= ;; esac
case $command in test | t | nextest)
    go_on=--no-fail-fast
    case " $* " in *fail-fast* | *" --max-fail"*) go_on= ;; esac
    for word; do
        shift
        case $word in
            -q | --quiet) ;;
            test | t | run | r) set -- "$@" "$word" $go_on; go_on= ;;
            *) set -- "$@" "$word" ;;
        esac
    done
    case " $* " in *" nextest r"* | *" test "* | *" t "*)
        record '^test .* \.\.\. ok$|^ +PASS \[' merged "$program" "$@"
    esac
esac
"""
_RUNNER_KEYS = (
    *(("test",), ("profile", "test"), ("package", "autotests"), ("workspace", "default-members")),
    *(("lib", key) for key in ("test", "doctest", "harness")),
    *(("profile", "dev", key) for key in ("overflow-checks", "debug-assertions")),
)
_CARGO_SETTINGS = ("config.toml", "config", "credentials.toml", "credentials")


class Rust(Ecosystem):
    markers = ("Cargo.toml",)
    sources = ("*.rs",)
    test_modules = ("tests.rs", "*_tests.rs", "*_test.rs")
    runner_files = ("**/.cargo/config*", "nextest.toml")
    setup_inputs = ("Cargo.toml", "Cargo.lock", "rust-toolchain*")
    local_files = ("Cargo.lock",)
    bound_to_place = ("*.rs",)
    toolchain_folders = ("~/.rustup", "$RUSTUP_HOME")
    registry_variables = r"CARGO_REGISTR(Y|IES)_\w+"
    runner = r"(\bcargo|CARGO[)}])( \+\S+)? (test|nextest)\b"
    installer = r"cargo fetch"
    clean_exit = r"\b_?exit\(\s*"
    entry_point = r"^(pub )?(async )?fn main\b"
    is_fooled_by_exit = True
    obstacles = (
        (
            r"^error: (?:failed to (?:get|download|load source)|no matching package named)",
            "cargo cannot get a crate. Run `cargo fetch` in your own checkout, or as --setup",
        ),
        (r"^error: no such command: `(\S+)`", r"`cargo \1` is not installed"),
        (r"^error: could not find `Cargo.toml`", "there is no Cargo.toml in that folder"),
        (r"^error: linker `(\S+)` not found", r"the linker `\1` was not found"),
        (r"^error: (?:rustup could not choose|toolchain \S+ is not installed)", "rustup lacks the toolchain"),
    )

    def conventions(self, folder: Path) -> Conventions | None:
        if not (folder / "Cargo.toml").exists():
            return None
        scope = " --workspace" if "[workspace]" in text_of(folder / "Cargo.toml") else ""
        if not ((folder / ".config/nextest.toml").exists() and shutil.which("cargo-nextest")):
            return Conventions((f"cargo test{scope}",))
        examples = [f"cargo test{scope} --doc"] if (folder / "src/lib.rs").exists() else []
        return Conventions((f"cargo nextest run{scope}", *examples))

    def with_tests_of(self, path: str, code: str, other: str, *, is_reported: bool) -> str:
        if path.endswith(".md"):
            return code if _examples(code) == _examples(other) else other
        if not path.endswith(".rs"):
            return code
        ours, theirs = _items(code), _items(other)
        if list(_tests_in(ours)) == list(_tests_in(theirs)) and _doc_examples(code) == _doc_examples(other):
            return code
        grafted = _grafted(ours, theirs)
        # Examples on a field, in a macro or on an item that is gone must run all the same.
        for example in _doc_examples(other) - _doc_examples(grafted):
            grafted += "\n" + "".join(f"/// {line}\n" for line in example.split("\n")) + "const _: () = ();\n"
        return grafted

    def with_runner_settings_of(self, path: str, manifest: str, other: str) -> str:
        if path.rpartition("/")[2] != "Cargo.toml":
            return manifest
        switches = [
            [
                (each.get("test"), each.get("harness"))
                for each in tomllib.loads(side).get("bin", ())
                if {"test", "harness"} & set(each)
            ]
            for side in (manifest, other)
        ]
        return with_toml_keys_of(
            manifest, other, (*_RUNNER_KEYS, *([("bin",)] if switches[0] != switches[1] else []))
        )

    def reporting(self, folder: Path, env: Mapping[str, str]) -> Reporting:
        return Reporting({"NEXTEST_STATUS_LEVEL": "skip"}, {"cargo": _SHIM})

    def cases(self, traces: Traces) -> list[Case] | None:
        found = [_cases(_COLOUR.sub("", text)) for text in traces.transcripts("cargo")]
        return None if None in found else [case for cases in found for case in cases or ()]

    def tests_run(self, output: str) -> int | None:
        counts = re.findall(r"^test result: \w+\. (\d+) passed; (\d+) failed", output, re.MULTILINE)
        return sum(int(passed) + int(failed) for passed, failed in counts) if counts else None

    def build_folders(self, files: Collection[str]) -> Iterable[str]:
        return beside(files, ["Cargo.toml"], ["target", "Cargo.lock"])

    def settings(self, env: Mapping[str, str]) -> Iterable[Path]:
        return [_cargo_home(env) / name for name in _CARGO_SETTINGS]

    def caches(self, folders: Folders, env: Mapping[str, str]) -> Caches:
        home = _cargo_home(env)
        # A wrapper such as sccache has a cache of its own, which every attempt would share.
        variables = {"CARGO_HOME": str(folders.downloads / "cargo"), "RUSTC_WRAPPER": ""}
        written = " ".join([*env, *map(text_of, self.settings(env))])
        for shared in ("target", "build"):
            if re.search(rf"CARGO_(BUILD_)?{shared.upper()}_DIR|{shared}-dir", written):
                name = "CARGO_TARGET_DIR" if shared == "target" else "CARGO_BUILD_BUILD_DIR"
                variables[name] = str(folders.builds / f"cargo-{shared}")
        crates = r"(src|cache)/[^/]+/[^/]+|index/github\.com-[^/]+"
        loans = [
            Loan(home / "registry", "cargo/registry", linked=crates, skipped="CACHEDIR.TAG"),
            Loan(
                home / "git",
                "cargo/git",
                linked=r"checkouts/[^/]+/[^/]+|db/[^/]+/objects/[^/]+/[^/]+",
                skipped="CACHEDIR.TAG",
            ),
        ]
        return Caches(variables, loans, links={f"cargo/{name}": home / name for name in _CARGO_SETTINGS})


def _cargo_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("CARGO_HOME") or home_folder(env) / ".cargo")


# Reading what the runners print.

_COLOUR = re.compile(r"\x1b\[[\d;]*m|\x1b\(B")
_BINARY = re.compile(
    r"^ +(?:Running (?:unittests )?(?P<source>\S+) \(\S*/(?P<binary>\w+)-\w+\)|Doc-tests (?P<crate>\S+))$",
    re.MULTILINE,
)
_TEST = re.compile(r"^test (.+?)(?: - should panic)? \.\.\. (ok$|FAILED$|ignored)?", re.MULTILINE)
_PRINTED = re.compile(r"^---- (.+?) stdout ----\n(.*?)(?=^---- |^failures:|\Z)", re.MULTILINE | re.DOTALL)
_EXAMPLE_NAME = re.compile(r"(\S+) - (.*?) ?\(line (\d+)\)")
_NEXTEST = re.compile(
    r"^ +(?:TRY \d+ )?(PASS|LEAK|SKIP|FAIL|LEAK-FAIL|TIMEOUT|TMT|ABORT|SIG\w+) "
    r"\[[^\]]*\] (?:\([^)]*\) )?(\S+) (\S+)$",
    re.MULTILINE,
)
_NEXTEST_OUTCOMES: dict[str, Outcome] = {"PASS": "passed", "LEAK": "passed", "SKIP": "skipped"}


def _cases(transcript: str) -> list[Case] | None:
    """None if it does not name its tests."""
    if "Nextest run ID" in transcript:
        return [
            Case(f"{binary}::{test}", _NEXTEST_OUTCOMES.get(status, "failed"))
            for status, binary, test in _NEXTEST.findall(transcript)
        ]
    binaries = list(_BINARY.finditer(transcript))
    ends = [*(each.start() for each in binaries[1:]), len(transcript)]
    cases = (
        [Case(WHOLE_BUILD, "unloadable")]
        if re.search(r"^error: could not compile", transcript[: ends[0]], re.MULTILINE)
        else []
    )
    for binary, end in zip(binaries, ends, strict=False):
        results = list(_results(printed := transcript[binary.end() : end]))
        if not results and re.search(r"^running [1-9].*\n[.iF]", printed, re.MULTILINE):
            return None
        source = binary["source"] or ""
        owner = source if source.endswith(f"/{binary['binary']}.rs") else f"{binary['binary']}/{source}"
        if binary["crate"]:
            cases += _named_without_lines(results)
        else:
            cases += [case._replace(id=f"{owner}::{case.id}") for case in results]
    return cases if cases or binaries else None


def _results(printed: str) -> Iterator[Case]:
    """With --nocapture a test's own output can come between its name and its result."""
    messages = dict(_PRINTED.findall(printed))
    lists = re.findall(r"^failures:\n((?:    \S.*\n)+)", printed, re.MULTILINE)
    failed = {line.strip() for names in lists for line in names.splitlines()}
    has_ended = "\ntest result: " in printed
    for name, result in _TEST.findall(_PRINTED.sub("", printed)):
        is_failure = result == "FAILED" or (not result and (name in failed or not has_ended))
        outcome: Outcome = "failed" if is_failure else "skipped" if result == "ignored" else "passed"
        yield Case(name, outcome, messages.get(name, ""))


def _named_without_lines(examples: Iterable[Case]) -> Iterator[Case]:
    """An example is known by its line, which any edit above it moves."""
    named = [
        (found[1], found[2], int(found[3]), case)
        for case in examples
        if (found := _EXAMPLE_NAME.match(case.id))
    ]
    seen: Counter[tuple[str, str]] = Counter()
    for file, item, _, case in sorted(named):
        seen[file, item] += 1
        yield case._replace(id=f"{file}::{item or 'docs'} example[{seen[file, item]}]")


# Telling the tests in a source file from its code.

_INERT = re.compile(
    r"""//[^\n]*|/\*.*?\*/|\b[bc]?r(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.[^']*|[^'\\])'""", re.DOTALL
)
_HEAD = re.compile(r"\ufeff?(?:\s*(?://(?!/).*|/\*!(?s:.*?)\*/|#!\[(?s:.*?)\]\r?$))*", re.MULTILINE)
_ATTRIBUTE = re.compile(r"\s*#\[")
_STOP = re.compile(r"[({\[;]")
_ITEM = re.compile(
    r"\s*(?:(?:pub(?:\([^)]*\))?|async|unsafe|extern|default|const(?= +(?:\w+ +)*fn))\s+)*"
    r"((?:fn|struct|enum|union|trait|mod|const|static|type|macro_rules!)\s+\w+|[^{;]*)"
)
_TEST_ATTRIBUTE = re.compile(
    r"#\[\s*(cfg\((?![^\]]*not\s*\(\s*test)(?!any)[^\]]*\b(doc)?test\b|(\w+::)*(\w*test(_case)?|quickcheck)\b)"
)
_TEST_MACRO = re.compile(r"macro_rules! ((debug_)?assert(_eq|_ne)?|panic)$|(\w+::)*\w*test\w*!")
_DOC_LINES = re.compile(r"^[ \t]*//[/!].*\n?|[ \t]*/\*[*!](?s:.*?)\*/\n?", re.MULTILINE)
_DOC_MARKS = re.compile(r"^[ \t]*(//[/!]|/\*[*!]|\*(?!/)) ?|\*/$", re.MULTILINE)
_FENCED = re.compile(r"^[ \t]*(```|~~~)(.*)\n(?s:.*?)^[ \t]*\1", re.MULTILINE)
_NOT_RUST = re.compile(r"\s*(text|toml|sh|bash|shell|console|json|ya?ml|txt)\b")


@dataclass(frozen=True)
class _Item:
    name: str
    lead: str
    """The comments and attributes above it."""
    text: str
    is_test: bool = False
    children: tuple["_Item", ...] = ()
    """Of a module, an impl or a trait. They follow `text`."""


def _items(text: str, code: str | None = None) -> tuple[_Item, ...]:
    """Together they are the whole text."""
    code = blanked(text, _INERT) if code is None else code
    start = head.end() if (head := _HEAD.match(text)) else 0
    items, seen = [_Item("//!", text[:start], "")], Counter[str]()
    while (body := _past_attributes(code, start)) < len(code):
        end = _end_of_item(code, body)
        name = " ".join(found[1].split()) if (found := _ITEM.match(code, body, end)) else ""
        is_macro_of_tests = re.match(r"[\w:]+!(?! \w)", name) and "#[test]" in code[body:end]
        is_test = bool(
            _TEST_ATTRIBUTE.search(code, start, body) or _TEST_MACRO.match(name) or is_macro_of_tests
        )
        seen[name] += 1
        item = _Item(f"{name} {seen[name]}", text[start:body], text[body:end], is_test)
        if (
            not is_test
            and re.match(r"(mod|impl|trait)\b", name)
            and (inside := code.find("{", body, end) + 1)
        ):
            item = replace(item, text=text[body:inside], children=_items(text[inside:end], code[inside:end]))
        items.append(item)
        start = end
    return (*items, _Item("}", "", text[start:]))


def _past_attributes(code: str, at: int) -> int:
    """Where the next item's own text starts, or the end if only a closing brace is left."""
    while attribute := _ATTRIBUTE.match(code, at):
        at = closing_bracket(code, attribute.end() - 1)
    following = re.compile(r"\S").search(code, at)
    return following.start() if following and following[0] != "}" else len(code)


def _end_of_item(code: str, at: int) -> int:
    while stop := _STOP.search(code, at):
        at = stop.end() if stop[0] == ";" else closing_bracket(code, stop.start())
        if stop[0] == ";" or (stop[0] == "{" and not re.compile(r"\s*([;.]|else\b)").match(code, at)):
            return at
    return len(code)


def _tests_in(items: Iterable[_Item]) -> Iterator[str]:
    for item in items:
        yield from [(item.lead + item.text).strip()] if item.is_test else _tests_in(item.children)


def _grafted(ours: tuple[_Item, ...], theirs: tuple[_Item, ...]) -> str:
    counterparts = {item.name: item for item in theirs}
    parts: dict[str, str] = {}
    for item in ours:
        other = counterparts.get(item.name)
        if not (item.is_test or (other and other.is_test)):
            inside = _grafted(item.children, other.children if other else ()) if item.children else ""
            parts[item.name] = _with_docs_of(item.lead, other.lead if other else "") + item.text + inside
    # Each goes after the item that it followed, since a macro must come before its uses.
    anchor = "//!"
    for item in theirs:
        if item.is_test:
            parts[anchor] += item.lead + item.text
        elif item.name in parts:
            anchor = item.name
    return "".join(parts.values())


def _with_docs_of(lead: str, other: str) -> str:
    if _doc_examples(lead) == _doc_examples(other):
        return lead
    docs = "".join(line if line.endswith("\n") else f"{line}\n" for line in _DOC_LINES.findall(other))
    first = _DOC_LINES.search(lead)
    at = first.start() if first else lead.rfind("\n") + 1
    return lead[:at] + docs + _DOC_LINES.sub("", lead[at:])


def _doc_examples(source: str) -> Counter[str]:
    return _examples(_DOC_MARKS.sub("", "".join(_DOC_LINES.findall(source))))


def _examples(markdown: str) -> Counter[str]:
    return Counter(found[0] for found in _FENCED.finditer(markdown) if not _NOT_RUST.match(found[2]))
