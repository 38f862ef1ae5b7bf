"""From a spec to a worker."""

from tiltyard.config.plugins import installed, load_plugin
from tiltyard.errors import UsageError
from tiltyard.records.providers import ModelSettings
from tiltyard.records.workers import WorkerSpec
from tiltyard.workers.protocol import Worker


def load_worker(spec: WorkerSpec, models: ModelSettings) -> Worker:
    """Refuses a malformed spec. Whether the worker can run on this machine is for its `check()` to say."""
    if spec.scheme not in installed("worker"):
        raise UsageError(
            "unknown_worker",
            f"Worker {spec.name} is of an unknown kind, {spec.scheme!r}.",
            f"Start its spec with one of: {', '.join(sorted(installed('worker')))}. "
            "For example `claude:sonnet`, `api:openai:gpt-5-mini` or `cmd:./fix.sh`.",
        )
    worker: Worker = load_plugin("worker", spec.scheme)(spec, models)
    return worker
