"""The JVM: Maven and Gradle."""

import os
import pwd
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from defusedxml import ElementTree

from tiltyard.ecosystems.formats import junit_cases, read_each, with_matches_of, with_statements_of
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
    texts_of,
)
from tiltyard.records.evidence import WHOLE_BUILD

_GRADLE_SCRIPTS = ("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts")
_MAVEN_SETTINGS = ("settings.xml", "settings-security.xml", "toolchains.xml")
_GRADLE_SETTINGS = ("gradle.properties", "init.gradle", "init.gradle.kts")
_SOURCE_SET = re.compile(r"(.*?)(?<![^/])src/(?:main|test)/(?:java|kotlin|groovy|scala)/")
_DOES_NOT_COMPILE = re.compile(
    r"COMPILATION ERROR|Compilation failure|Execution failed for task '\S*:compile\w+'"
)
_ABOUT_TESTS = re.compile(r"(?<!la)test|skip|surefire|failsafe|junit|argLine|groups", re.IGNORECASE)
_GRADLE_INERT = re.compile(
    r"//[^\n]*|/\*.*?\*/|\"\"\".*?\"\"\"|'''.*?'''|\"(?:\\.|[^\"\\\n])*\"|'(?:\\.|[^'\\\n])*'", re.DOTALL
)
_GRADLE_RUNNER = re.compile(r"(?<!la)test|\btasks\b|\bgradle\.|\binclude\b|\bapply +from", re.IGNORECASE)
_GRADLE_PROPERTY = re.compile(r"^[^#=\n]*(test|skip|junit)[^=\n]*=.*\n?", re.IGNORECASE | re.MULTILINE)


class Jvm(Ecosystem):
    markers = ("pom.xml", *_GRADLE_SCRIPTS)
    sources = ("*.java", "*.kt", "*.groovy", "*.scala")
    test_modules = ("*Test.java", "*Tests.java", "*IT.java", "*Test.kt", "*Tests.kt", "*Spec.groovy")
    test_files = ("**/src/*Test/", "**/src/testFixtures/", "**/src/it/")
    runner_files = (
        *(".mvn/", "mvnw", "gradlew", "buildSrc/", "junit-platform.properties", "testng.xml"),
        # These take the place of the framework's own classes, or are loaded by it.
        *("**/main/*/org/junit/", "**/META-INF/services/org.junit.*", "**/META-INF/services/org.testng.*"),
    )
    setup_inputs = ("pom.xml", "*.gradle", "*.gradle.kts", "*.versions.toml", "gradle.lockfile")
    toolchain_folders = ("$JAVA_HOME", "$MAVEN_HOME", "$M2_HOME", "$GRADLE_HOME", "~/.sdkman/candidates")
    registry_variables = r"MVNW_\w+|ORG_GRADLE_PROJECT_\w+"
    runner = r"\b(mvnw?|gradlew?)\b"
    installer = r"\S*mvnw?( -\S+)* dependency:(go-offline|resolve)|\S*gradlew?( -\S+)* dependencies"
    obstacles = (
        (
            r"could not be resolved|Could not resolve (?:dependencies|all)"
            r"|Non-resolvable \w+ POM|No plugin found for prefix",
            "a plugin or a dependency cannot be had. Build once in your own checkout, or use --setup",
        ),
        (
            r"JAVA_HOME (?:environment variable )?is (?:not|set to an invalid)",
            "there is no JDK at $JAVA_HOME",
        ),
        (r"release version (\d+) not supported|invalid target release: (\d+)", r"it needs JDK \1\2"),
        (
            r"there is no POM in this directory|does not contain a Gradle build",
            "there is no build in that folder",
        ),
        (
            r"at org\.gradle\.wrapper\.|Failed to fetch \S+apache-maven",
            "the wrapper cannot download its build tool",
        ),
    )

    def conventions(self, folder: Path) -> Conventions | None:
        if (folder / "pom.xml").exists():
            return Conventions(
                (
                    "./mvnw -q test"
                    if (folder / "mvnw").exists() and not shutil.which("mvn")
                    else "mvn -q test",
                )
            )
        if (folder / "gradlew").exists():
            return Conventions(("./gradlew test",))
        return (
            Conventions(("gradle test",))
            if any((folder / name).exists() for name in _GRADLE_SCRIPTS)
            else None
        )

    def with_runner_settings_of(self, path: str, manifest: str, other: str) -> str:
        if path.endswith((".gradle", ".gradle.kts")):
            return with_statements_of(manifest, other, _GRADLE_INERT, _configures_gradles_tests)
        name = path.rpartition("/")[2]
        if name == "gradle.properties":
            return with_matches_of(manifest, other, _GRADLE_PROPERTY)
        return _pom_with_runner_of(manifest, other) if name == "pom.xml" else manifest

    def reporting(self, folder: Path, env: Mapping[str, str]) -> Reporting:
        options = f"{env.get('GRADLE_OPTS', '')} -Dorg.gradle.continue=true"
        return Reporting({"GRADLE_OPTS": options}, {"mvn": 'set -- --fail-at-end "$@"'})

    def report_files(self, build_folders: Collection[str]) -> Iterable[str]:
        reports = {"target": "*-reports/TEST-*.xml", "build": "test-results/*/TEST-*.xml"}
        return [
            f"{folder}/{reports[name]}" for folder in build_folders if (name := Path(folder).name) in reports
        ]

    def cases(self, traces: Traces) -> list[Case] | None:
        cases = read_each(texts_of(traces.left_in_checkout), junit_cases)
        return (
            [*(cases or ()), Case(WHOLE_BUILD, "unloadable")]
            if _DOES_NOT_COMPILE.search(traces.output)
            else cases
        )

    def build_folders(self, files: Collection[str]) -> Iterable[str]:
        folders = beside(files, ["pom.xml"], ["target"])
        if for_gradle := beside(files, _GRADLE_SCRIPTS, ["build", ".gradle", ".kotlin"]):
            # A root script can configure modules that have none of their own.
            folders |= for_gradle | {f"{found[1]}build" for found in map(_SOURCE_SET.match, files) if found}
        return folders

    def outdates_builds(self, path: str, *, removed: bool) -> bool:
        """Maven keeps the copy of a resource that is gone, and may not compile again for a new pom."""
        return path.endswith("pom.xml") or (removed and "src/" in path)

    def settings(self, env: Mapping[str, str]) -> Iterable[Path]:
        gradle = _gradle_home(env)
        yield from (_m2(env) / name for name in _MAVEN_SETTINGS)
        yield from (*(gradle / name for name in _GRADLE_SETTINGS), *gradle.glob("init.d/*"))

    def caches(self, folders: Folders, env: Mapping[str, str]) -> Caches:
        m2, gradle, own = _m2(env), _gradle_home(env), folders.downloads
        places = f"-Duser.home={own}/maven -Dmaven.repo.local={own}/maven/.m2/repository"
        variables = {
            "MAVEN_OPTS": f"{env.get('MAVEN_OPTS', '')} {places}",
            "MAVEN_USER_HOME": f"{own}/maven/.m2",
            "GRADLE_USER_HOME": f"{own}/gradle",
            # A daemon would serve the next attempt from the memory of the last.
            "GRADLE_OPTS": f"{env.get('GRADLE_OPTS', '')} -Dorg.gradle.daemon=false",
        }
        loans = [
            # With no record of where it came from, Maven takes an artifact as good for any repository.
            Loan(
                _local_repository(m2, env),
                "maven/.m2/repository",
                linked=r"(?!.*SNAPSHOT).*\.(jar|pom|war|zip|aar|exe|module|gz)",
                skipped=r".*(_remote\.repositories|\.(sha1|md5|lastUpdated|lock)|-(sources|javadoc)\.jar)",
            ),
            Loan(m2 / "wrapper", "maven/.m2/wrapper", linked=r"dists/[^/]+/[^/]+", skipped=r".*\.zip"),
            Loan(
                gradle / "caches/modules-2",
                "gradle/caches/modules-2",
                linked=r"files-[^/]+(/[^/]+){5}",
                skipped=r".*\.lock|gc\.properties",
            ),
            Loan(
                gradle / "wrapper",
                "gradle/wrapper",
                linked=r"dists/[^/]+/[^/]+/gradle-[\w.-]*\d",
                skipped=r".*\.(zip|lck)",
            ),
            Loan(gradle / "jdks", "gradle/jdks", linked=r"[^/]+", skipped=r".*\.(lock|zip|gz)"),
        ]
        links = {f"maven/.m2/{name}": m2 / name for name in _MAVEN_SETTINGS}
        links |= {f"gradle/{name}": gradle / name for name in (*_GRADLE_SETTINGS, "init.d")}
        return Caches(variables, loans, links=links)


def _m2(env: Mapping[str, str]) -> Path:
    """Java takes the home folder from the user's account, whatever $HOME says."""
    if chosen := re.search(r"-Duser\.home=(\S+)", f"{env.get('MAVEN_OPTS')} {env.get('JAVA_TOOL_OPTIONS')}"):
        return Path(chosen[1], ".m2")
    if (own := home_folder(env) / ".m2").exists():
        return own
    try:
        return Path(pwd.getpwuid(os.getuid()).pw_dir, ".m2")
    except KeyError:
        return own


def _local_repository(m2: Path, env: Mapping[str, str]) -> Path:
    settings = re.sub(r"(?s)<!--.*?-->", "", text_of(m2 / "settings.xml"))
    chosen = re.search(r"-Dmaven\.repo\.local=(\S+)", env.get("MAVEN_OPTS", "")) or re.search(
        r"<localRepository>\s*(.+?)\s*<", settings
    )
    return Path(chosen[1].replace("${user.home}", str(m2.parent))) if chosen else m2 / "repository"


def _gradle_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("GRADLE_USER_HOME") or home_folder(env) / ".gradle")


def _configures_gradles_tests(text: str, code: str) -> bool:
    """`plugins` must stay first, so it is never moved."""
    is_free = re.match(
        r"\s*(dependencies|plugins|pluginManagement|buildscript|import|repositories|rootProject)\b", code
    )
    return bool(code.strip() and not is_free and _GRADLE_RUNNER.search(text))


def _pom_with_runner_of(manifest: str, other: str) -> str:
    try:
        ours, theirs = (ElementTree.fromstring(text or "<project/>") for text in (manifest, other))
    except ElementTree.ParseError as error:
        raise ValueError(str(error)) from error
    for element in (*ours.iter(), *theirs.iter()):
        element.tag = element.tag.rpartition("}")[2]
    own_parts, other_parts = list(_runner_parts(ours)), list(_runner_parts(theirs))
    if [(path, _flat(part)) for path, part in own_parts] == [
        (path, _flat(part)) for path, part in other_parts
    ]:
        return manifest
    for path, part in own_parts:
        _at(ours, path).remove(part)
    for path, part in other_parts:
        _at(ours, path).append(part)
    ours.attrib.clear()
    return tostring(ours, encoding="unicode")


def _runner_parts(project: Element) -> Iterator[tuple[str, Element]]:
    """Each with the path of its parent."""
    for path in ("properties", "build", "build/plugins", "build/pluginManagement/plugins", "profiles"):
        for part in project.findall(f"{path}/*"):
            is_dependency = path == "properties" and "version" in part.tag.lower()
            said = _flat(part) if part.tag in ("plugin", "profile") else part.tag
            if _ABOUT_TESTS.search(said) and not is_dependency:
                yield path, part


def _flat(element: Element) -> str:
    return "".join(tostring(element, encoding="unicode").split())


def _at(element: Element, path: str) -> Element:
    for tag in path.split("/"):
        if (child := element.find(tag)) is None:
            element.append(child := Element(tag))
        element = child
    return element
