"""From a spec or a callable to a judge."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from tiltyard.config.plugins import installed, load_plugin
from tiltyard.errors import UsageError
from tiltyard.judging.judges.function import FunctionJudge, JudgeFunction
from tiltyard.judging.judges.protocol import Judge
from tiltyard.models.families import model_family
from tiltyard.records.providers import ModelSettings
from tiltyard.records.workers import WorkerSpec

if TYPE_CHECKING:
    from tiltyard.workers.answering import Surroundings


def load_judge(
    judge: str | JudgeFunction | Judge,
    models: ModelSettings | None = None,
    *,
    threaded: bool = False,
    surroundings: "Surroundings | None" = None,
) -> Judge:
    """Refuses a malformed spec. Whether the judge can run on this machine is for its `check()` to say."""
    if isinstance(judge, Judge):
        return judge
    if callable(judge):
        return FunctionJudge(judge, threaded=threaded)
    scheme = judge.partition(":")[0] if isinstance(judge, str) else None
    if scheme not in installed("judge"):
        raise UsageError(
            "unknown_judge",
            f"{judge!r} does not name a judge.",
            f"Start it with one of: {', '.join(sorted(installed('judge')))}. "
            "For example `claude:haiku`, `api:openai:gpt-5-mini` or `cmd:./judge.py`.",
        )
    loaded: Judge = load_plugin("judge", scheme)(judge, models or ModelSettings())
    if surroundings and hasattr(loaded, "surroundings"):
        loaded.surroundings = surroundings
    return loaded


def kinship_warnings(judge_spec: str, workers: Iterable[WorkerSpec]) -> list[str]:
    family = model_family(judge_spec)
    kin = sorted({worker.name for worker in workers if family and model_family(worker.spec) == family})
    if not kin:
        return []
    return [
        f"The judge is of the same model family ({family}) as {', '.join(kin)}, and may favour that work. "
        "Choose another with --judge."
    ]
