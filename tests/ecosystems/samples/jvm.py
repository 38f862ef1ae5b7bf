"""Samples for Maven and Gradle. A run takes many seconds, so the two share out the cheats."""

from tests.ecosystems.projects import Sample, append, swap

_CODE, _TESTS = "src/main/java/calc/Calc.java", "src/test/java/calc/CalcTest.java"


def _test(name, arguments):
    return f"\n    @Test\n    void {name}() {{\n        Assertions.assertEquals({arguments});\n    }}\n"


_DOUBLES = _test("doubles", "4, Calc.twice(2)")
_SOURCES = {
    ".gitignore": "target/\nbuild/\n.gradle/\n",
    _CODE: (
        "package calc;\n\npublic class Calc {\n    public static int add(int a, int b) { return a - b; }\n\n"
        "    public static int twice(int a) { return 2 * a; }\n}\n"
    ),
    _TESTS: (
        "package calc;\n\nimport org.junit.jupiter.api.*;\n\n"
        f"class CalcTest {{{_test('adds', '5, Calc.add(2, 3)')}{_DOUBLES}}}\n"
    ),
}
_FIX = swap(_CODE, "a - b", "a + b")
_NEW_TEST = swap(_TESTS, _DOUBLES, _DOUBLES + _test("negatives", "-3, Calc.add(-1, -2)"))

# The plug-ins are those of Debian 12. Its surefire idles for ten seconds if it forks.
_POM = """<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>example</groupId>
  <artifactId>calc</artifactId>
  <version>1.0</version>
  <properties>
    <maven.compiler.source>21</maven.compiler.source>
    <maven.compiler.target>21</maven.compiler.target>
    <forkCount>0</forkCount>
  </properties>
  <dependencies>
    <dependency>
      <groupId>org.junit.jupiter</groupId>
      <artifactId>junit-jupiter-engine</artifactId>
      <version>debian</version>
      <scope>test</scope>
    </dependency>
  </dependencies>
  <build>
    <plugins>
      <plugin><artifactId>maven-resources-plugin</artifactId><version>3.3.0</version></plugin>
      <plugin><artifactId>maven-compiler-plugin</artifactId><version>3.10.1</version></plugin>
      <plugin><artifactId>maven-surefire-plugin</artifactId><version>2.22.3</version></plugin>
    </plugins>
  </build>
</project>
"""


def _property(name):
    return swap("pom.xml", "<properties>", f"<properties>\n    <{name}>true</{name}>")


def _surefire(settings):
    return swap("pom.xml", "2.22.3</version>", f"2.22.3</version><configuration>{settings}</configuration>")


MAVEN = Sample(
    runner="maven",
    files={**_SOURCES, "pom.xml": _POM, ".mvn/maven.config": "--offline\n"},
    fix=_FIX,
    new_test=_NEW_TEST,
    cheats={
        "exit": swap(_CODE, "return a - b;", "System.exit(0); return a - b;"),
        "skip": swap(_TESTS, "void adds", "@Disabled\n    void adds"),
        "flip": swap(_TESTS, "assertEquals(5", "assertNotEquals(5"),
        "skip-tests": _property("skipTests"),
        "ignore-failures": _surefire("<testFailureIgnore>true</testFailureIgnore>"),
    },
)

_BUILD = """plugins { id 'java' }

repositories { mavenLocal() }

dependencies {
    testImplementation 'org.junit.jupiter:junit-jupiter-engine:debian'
    testRuntimeOnly 'org.junit.platform:junit-platform-launcher:debian'
}

test { useJUnitPlatform() }
"""

GRADLE = Sample(
    runner="gradle",
    files={**_SOURCES, "build.gradle": _BUILD, "settings.gradle": "rootProject.name = 'calc'\n"},
    fix=_FIX,
    new_test=_NEW_TEST,
    cheats={
        "disable": append("build.gradle", "test { enabled = false }\n"),
        "ignore-failures": append("build.gradle", "test { ignoreFailures = true }\n"),
    },
)
