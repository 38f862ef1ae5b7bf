"""A real PostgreSQL server of the tests' own, on a Unix socket."""

import importlib.util
import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support import needs


class Postgres:
    def __init__(self):
        on_path = shutil.which("initdb", path=needs.HOST_ENV["PATH"])
        found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), *map(Path, filter(None, [on_path]))]
        if not found or importlib.util.find_spec("psycopg") is None:
            needs.missing("needs PostgreSQL and the `postgres` extra")
        self._programs, self._serial = found[0].parent, itertools.count()
        self._folder = Path(tempfile.mkdtemp(prefix="tiltyard-pg-", dir="/tmp"))
        # The server refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self._folder, self._user)

    def __enter__(self):
        self._run("initdb", "-D", "data", "-U", "tiltyard", "-A", "trust", "-E", "UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-c listen_addresses= -c unix_socket_directories={self._folder} -c fsync=off"
        self._run("pg_ctl", "-D", "data", "-l", "log", "-o", options, "start")

    def stop(self):
        self._run("pg_ctl", "-D", "data", "-m", "immediate", "stop")

    def new_database(self):
        name = f"ledger{next(self._serial)}"
        self._run("createdb", "-h", self._folder, "-U", "tiltyard", name)
        return f"postgresql://tiltyard@/{name}?host={self._folder}"

    def _run(self, program, *args):
        command = [self._programs / program, *args]
        subprocess.run(
            command,
            cwd=self._folder,
            user=self._user,
            env={"PATH": os.defpath},
            check=True,
            stdout=subprocess.DEVNULL,
        )
