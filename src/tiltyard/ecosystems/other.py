"""What holds for any project, and the little that is known of languages with no module of their own."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from tiltyard.ecosystems.formats import junit_cases, read_each
from tiltyard.ecosystems.protocol import Case, Conventions, Ecosystem, Reporting, Traces, home_folder, text_of


class Other(Ecosystem):
    sources = ("*.rb", "*.php")
    test_modules = (
        *("*.test.*", "*.spec.*", "*_spec.rb", "*_test.rb", "*Tests.cs", "*Test.php", "*_test.exs"),
        *("*_test.sh", "test_*.sh", "*.bats"),
    )
    test_files = (
        "tests/",
        "test/",
        "spec/",
        "testdata/",
        "snapshots/",
        "*.snap",
        "golden/",
        "*.golden",
        "*.approved.*",
    )
    runner_files = ("Makefile", "makefile", "GNUmakefile", "*.mk", "justfile", ".rspec", "phpunit.xml*")
    setup_inputs = ("*.lock", ".tool-versions")
    toolchain_folders = ("~/.local/share/mise",)
    runner = r"TILTYARD_JUNIT"
    obstacles = (
        (
            r"\b(?:ba|da|z)?sh: (?:line )?(?:\d+: )?([\w.+-]+|/\S+): (?:command )?not found",
            r"the program `\1` was not found",
        ),
        (
            r"^\S*make\S*: ([\w.+-]+|/\S+): (?:No such file or directory|Command not found)",
            r"the program `\1` was not found",
        ),
        (r"^\S*env: \W?([\w.+-]+)\W?: No such file or directory", r"the program `\1` was not found"),
        (r"^\S*make: \*\*\* No rule to make target \W([^'\s]+)'\.", r"make has no target `\1` here"),
        (r"^\S*make: \*\*\* No targets specified and no makefile", "there is no Makefile here"),
        (r"^There is no folder (.*) to run in", r"there is no folder \1"),
        (r"error while loading shared libraries: (\S+):", r"the library \1 was not found"),
    )

    def conventions(self, folder: Path) -> Conventions | None:
        if (folder / "mix.exs").exists():
            return Conventions(("mix test",))
        target = re.search(r"^(test|check):", text_of(folder / "Makefile"), re.MULTILINE)
        return Conventions((f"make {target[1]}",)) if target else None

    def reporting(self, folder: Path, env: Mapping[str, str]) -> Reporting:
        return Reporting({"TILTYARD_JUNIT": str(folder / "junit.xml")})

    def cases(self, traces: Traces) -> list[Case] | None:
        return read_each(traces.files("junit*.xml"), junit_cases)

    def settings(self, env: Mapping[str, str]) -> Iterable[Path]:
        return [home_folder(env) / ".netrc"]
