"""A generated project for each ecosystem, big enough that a cold build costs plainly more than a warm one.

Each has one bug: `answer` returns the constant BUG, and a test wants a positive number. So there are as many
different fixes as a benchmark needs, and no cache can know one from an earlier attempt.
"""

import json
import shutil
import subprocess
from dataclasses import dataclass

from tests.support import toolchains
from tests.support.needs import HOST_ENV
from tests.support.repos import Repo
from tests.support.shell import Shell

BUG = "-4242"
# How this machine reaches its package registries.
_REGISTRY_SETTINGS = """
    HTTP_PROXY HTTPS_PROXY NO_PROXY NODE_EXTRA_CA_CERTS SSL_CERT_DIR SSL_CERT_FILE UV_DEFAULT_INDEX
    UV_INDEX_URL npm_config_registry
""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Project:
    repo: Repo
    buggy_file: str
    gate: str
    setup: str | None = None

    def fix(self, number: int) -> str:
        """A shell command. Each positive number gives a different patch."""
        file = self.buggy_file
        return f"sed 's/{BUG}/{number}/' {file} > {file}.new && mv {file}.new {file}"


def _allow_downloads(shell: Shell) -> None:
    for name in ("UV_OFFLINE", "UV_NO_INDEX", "UV_FIND_LINKS", "npm_config_offline"):
        shell.env.pop(name, None)
    shell.env |= {name: HOST_ENV[name] for name in _REGISTRY_SETTINGS if name in HOST_ENV}


def _lines(template: str, count: int) -> str:
    return "".join(template.replace("#N", str(number)) + "\n" for number in range(count))


def python(shell: Shell) -> Project:
    """A .venv of about 200 MB, which the tests import from."""
    toolchains.use(shell, "unittest")
    toolchains.use(shell, "uv")
    _allow_downloads(shell)
    files = {
        ".gitignore": ".venv/\n__pycache__/\n.pytest_cache/\n",
        "pyproject.toml": (
            '[project]\nname = "sums"\nversion = "1"\nrequires-python = ">=3.11"\n'
            'dependencies = ["numpy>=2,<3", "pytest>=8,<10", "scipy>=1.14,<2"]\n\n'
            '[tool.pytest.ini_options]\npythonpath = ["."]\n'
        ),
        "sums/__init__.py": "",
        "sums/core.py": f"def answer():\n    return {BUG}\n",
        "tests/test_core.py": "from sums.core import answer\n\ndef test_answer():\n    assert answer() > 0\n",
    }
    for n in range(20):
        files[f"sums/part{n}.py"] = "import numpy\nfrom scipy import stats\n" + _lines(
            "def spread#N(values):\n    return stats.iqr(numpy.array(values)) + #N", 10
        )
        files[f"tests/test_part{n}.py"] = f"from sums import part{n} as part\n" + _lines(
            "def test_spread#N():\n    assert part.spread#N([1, 2, 3]) == 1 + #N", 10
        )
    repo = Repo(shell.cwd, files)
    subprocess.run(["uv", "sync", "--quiet"], cwd=repo.path, env=shell.env, check=True)
    repo.commit({}, "Lock the dependencies")
    return Project(repo, "sums/core.py", ".venv/bin/python -m pytest -q", "uv sync --frozen")


def node(shell: Shell) -> Project:
    """Jest with its real node_modules, and modules for it to transform."""
    toolchains.use(shell, "jest")
    _allow_downloads(shell)
    jest = toolchains.installed("node") / "runners" / "jest"
    manifest = json.loads((jest / "package.json").read_text()) | {"scripts": {"test": "jest"}}
    files = {
        ".gitignore": "node_modules/\n",
        "package.json": json.dumps(manifest, indent=2),
        "package-lock.json": (jest / "package-lock.json").read_text(),
        "src/core.js": f"exports.answer = () => {BUG};\n",
        "test/core.test.js": (
            "const { answer } = require('../src/core');\n"
            "test('answer', () => expect(answer()).toBeGreaterThan(0));\n"
        ),
    }
    for group in range(5):
        for n in range(20):
            files[f"src/group{group}/part{n}.js"] = f"// Part {group}.{n}\n" + _lines(
                "exports.total#N = (values) => values.reduce((sum, each) => sum + each, #N);", 100
            )
        files[f"test/group{group}.test.js"] = _lines(
            f"test('part#N', () => expect(require('../src/group{group}/part#N').total1([2])).toBe(3));", 20
        )
    repo = Repo(shell.cwd, files)
    shutil.copytree(jest / "node_modules", repo.path / "node_modules", symlinks=True)
    return Project(repo, "src/core.js", "npm test", "npm ci")


def rust(shell: Shell) -> Project:
    """A workspace of six libraries, and a crate that uses them all and has the bug."""
    toolchains.use(shell, "cargo")
    package = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n\n'
    files = {
        ".gitignore": "/target/\n",
        "Cargo.toml": '[workspace]\nresolver = "2"\nmembers = ["crates/*"]\n',
        "crates/app/Cargo.toml": package.format("app")
        + "[dependencies]\n"
        + _lines('part#N = { path = "../part#N" }', 6),
        "crates/app/src/lib.rs": f"pub fn answer() -> i64 {{ {BUG} }}\n"
        + "#[test]\nfn answer_is_positive() { assert!(answer() > 0); }\n"
        + _lines("#[test]\nfn uses_part#N() { assert_eq!(part#N::count0(3), 3); }", 6),
    }
    for n in range(6):
        files[f"crates/part{n}/Cargo.toml"] = package.format(f"part{n}")
        files[f"crates/part{n}/src/lib.rs"] = _lines(
            "#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]\npub struct Key#N(u32);\n"
            "pub fn count#N(n: u32) -> usize {\n"
            "    (0..n).map(Key#N).collect::<std::collections::BTreeSet<_>>().len()\n}\n"
            "#[test]\nfn counts#N() { assert_eq!(count#N(4), 4); }",
            4,
        )
    repo = Repo(shell.cwd, files)
    subprocess.run(["cargo", "generate-lockfile", "--quiet"], cwd=repo.path, env=shell.env, check=True)
    repo.commit({}, "Lock the dependencies")
    return Project(repo, "crates/app/src/lib.rs", "cargo test --workspace")


def go(shell: Shell) -> Project:
    """Twelve packages that need much of the standard library compiled."""
    toolchains.use(shell, "go")
    files = {"go.mod": "module example.com/sums\n\ngo 1.22\n"}
    for n in range(12):
        files[f"part{n}/part.go"] = (
            f'package part{n}\n\nimport (\n"encoding/json"\n"net/http"\n"regexp"\n"text/template"\n)\n\n'
            f"func Answer() int {{ return {n or BUG} }}\n"
        ) + _lines(
            "func Serve#N(w http.ResponseWriter, r *http.Request) {\n"
            'json.NewEncoder(w).Encode(template.HTMLEscapeString(regexp.QuoteMeta(r.URL.Path)) + "#N")\n}',
            20,
        )
        files[f"part{n}/part_test.go"] = (
            f'package part{n}\n\nimport (\n"net/http/httptest"\n"testing"\n)\n\n'
            "func TestAnswer(t *testing.T) { if Answer() <= 0 { t.Fatal(Answer()) } }\n"
        ) + _lines(
            "func TestServe#N(t *testing.T) {\nw := httptest.NewRecorder()\n"
            'Serve#N(w, httptest.NewRequest("GET", "/", nil))\n'
            'if w.Body.String() != "\\"/#N\\"\\n" { t.Fatal(w.Body) }\n}',
            20,
        )
    return Project(Repo(shell.cwd, files), "part0/part.go", "go test ./...")


_POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>example</groupId><artifactId>{name}</artifactId><version>1</version>
  {body}
</project>
"""
_PARENT = "<parent><groupId>example</groupId><artifactId>sums</artifactId><version>1</version></parent>"
# The versions are those that the toolchain's offline repository holds.
_BUILD = """<packaging>pom</packaging>
  <modules><module>library</module><module>app</module></modules>
  <properties>
    <maven.compiler.source>17</maven.compiler.source><maven.compiler.target>17</maven.compiler.target>
  </properties>
  <dependencies><dependency>
    <groupId>junit</groupId><artifactId>junit</artifactId><version>4.13.2</version><scope>test</scope>
  </dependency></dependencies>
  <build><plugins>
    <plugin><artifactId>maven-resources-plugin</artifactId><version>3.3.0</version></plugin>
    <plugin><artifactId>maven-compiler-plugin</artifactId><version>3.10.1</version></plugin>
    <plugin><artifactId>maven-surefire-plugin</artifactId><version>2.22.3</version></plugin>
  </plugins></build>"""
_USES_LIBRARY = """
  <dependencies><dependency>
    <groupId>example</groupId><artifactId>library</artifactId><version>1</version>
  </dependency></dependencies>"""


def jvm(shell: Shell) -> Project:
    """Two Maven modules: a large library, and a small application that has the bug."""
    toolchains.use(shell, "maven")
    files = {
        ".gitignore": "target/\n",
        "pom.xml": _POM.format(name="sums", body=_BUILD),
        "library/pom.xml": _POM.format(name="library", body=_PARENT),
        "app/pom.xml": _POM.format(name="app", body=_PARENT + _USES_LIBRARY),
        "app/src/main/java/app/Core.java": (
            f"package app;\npublic class Core {{ public static int answer() {{ return {BUG}; }} }}\n"
        ),
        "app/src/test/java/app/CoreTest.java": (
            "package app;\nimport static org.junit.Assert.*;\nimport org.junit.Test;\n"
            "public class CoreTest {\n@Test public void answer() { assertTrue(Core.answer() > 0); }\n"
            + _lines(
                '@Test public void part#N() { assertEquals(2, library.Part#N.words0("a b").size()); }', 20
            )
            + "}\n"
        ),
    }
    methods = _lines(
        "public static List<String> words#N(String text) {\n"
        'return Stream.of(text.split(" ")).map(word -> word + #N).sorted().collect(Collectors.toList());\n}',
        20,
    )
    for n in range(200):
        files[f"library/src/main/java/library/Part{n}.java"] = (
            "package library;\nimport java.util.*;\nimport java.util.stream.*;\n"
            f"public class Part{n} {{\n{methods}}}\n"
        )
    return Project(Repo(shell.cwd, files), "app/src/main/java/app/Core.java", "mvn -B test")


PROJECTS = {make.__name__: make for make in (python, node, rust, go, jvm)}
