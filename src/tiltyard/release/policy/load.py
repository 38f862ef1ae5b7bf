"""Reads a policy, and refuses to run the code that an unreviewed one names."""

from pathlib import Path

from tiltyard.config.trust import is_trusted, untrusted
from tiltyard.release.documents import read_record
from tiltyard.release.policy.model import Policy


def read_policy(path: Path | None) -> Policy:
    """For commands that run none of its checks, and so need no trust. With no file, it asks for nothing."""
    return read_record(path, Policy) if path else Policy(blocking_checks=())


def load_policy(path: Path, *, trust: bool = False) -> Policy:
    policy = read_policy(path)
    if policy.runs_code and not trust and not is_trusted(path, path.read_bytes()):
        raise untrusted(path)
    return policy
