#!/usr/bin/env bash
# Installs the test runners of five ecosystems into .tools/toolchains, for tests/ecosystems. About 3 GB.
# Needs Debian or Ubuntu, and micromamba (https://mamba.readthedocs.io). Name steps to run only those.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
tools=$project/.tools/toolchains

from_conda() {
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@"
}

from_pypi() {
    "${PYTHON:-python3}" -m venv "$prefix"
    (($# == 0)) || "$prefix/bin/pip" install --quiet --disable-pip-version-check "$@"
}

from_debian() {
    local as_root=()
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        -o DPkg::Lock::Timeout=600 -o Dpkg::Options::=--force-unsafe-io "$@"
}

# Each Python runner has an environment of its own, because `tiltyard init` chooses by what is installed.
install_python() { from_pypi; }
install_pytest() { from_pypi pytest==9.2.0; }
install_django() { from_pypi django==5.2.20; }
install_tox() { from_pypi tox==4.71.1 pytest==9.2.0; }

install_uv() {
    from_pypi uv==0.13.15
    # What `uv sync` installs with no network. Inside the prefix, so that the sandbox shows it.
    "$prefix/bin/pip" download --quiet --disable-pip-version-check --dest "$prefix/wheels" pytest==9.2.0
}

install_node() {
    from_conda nodejs=24.16.0
    for runner in jest@30.5.2 vitest@5.1.2 mocha@12.0.3; do
        PATH=$prefix/bin:$PATH npm install --prefix "$prefix/runners/${runner%@*}" \
            --save-dev --save-exact --no-audit --no-fund --loglevel error "$runner"
    done
}

install_rust() {
    from_conda rust=1.96.0
    # rustc links with `cc`, which conda-forge names after the target.
    ln -sf "$(basename "$prefix"/bin/*-conda-linux-gnu-cc)" "$prefix/bin/cc"
}

install_nextest() { from_conda cargo-nextest=0.9.132; }
install_go() { from_conda go-nocgo=1.26.3; }
install_jvm() { from_conda openjdk=21.0.10 maven=3.9.16 gradle=9.3.1; }

# The build cache of someone who has run `go test` before. Without one, the first run compiles for a minute.
install_gocache() {
    mkdir -p "$prefix/sample"
    echo 'module sample' >"$prefix/sample/go.mod"
    printf 'package sample\nimport "testing"\nfunc TestNothing(*testing.T) {}\n' >"$prefix/sample/a_test.go"
    env -i GOCACHE="$prefix/go-build" HOME="$prefix" "$tools/go/bin/go" test -C "$prefix/sample" >/dev/null
}

# A local repository for Maven and Gradle. The versions are those of the distribution's release.
install_jars() {
    from_debian junit4 junit5 libsurefire-java libmaven-{compiler,jar,resources}-plugin-java
    cp -R --dereference /usr/share/maven-repo "$prefix"
}

# A step runs again when its text changes, or when the folder has moved: what it installs holds its own path.
step() {
    local prefix=$tools/$1 stamp=$tools/done/$1 recipe
    recipe=$(declare -f "install_$1" && echo "$prefix") || { echo "There is no step named $1." >&2 && exit 2; }
    [[ -d $prefix && -f $stamp && $(<"$stamp") == "$recipe" ]] && return
    echo "Installing: $1" >&2
    rm -rf "$stamp" "$prefix"
    "install_$1"
    echo "$recipe" >"$stamp"
}

mkdir -p "$tools/done"
# Tests that have already started wait for this lock.
exec 9<"$tools/done"
flock 9
(($#)) || set -- python pytest django tox uv node rust nextest go gocache jvm jars
for name; do
    step "$name"
done
