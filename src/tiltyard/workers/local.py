"""`local:HF_NAME`: a Hugging Face model that runs in this process, as a worker."""

from tiltyard.records.providers import ModelSettings
from tiltyard.records.workers import WorkerSpec
from tiltyard.workers.api import ApiWorker

# Without sampling, a second round would repeat the first.
TEMPERATURE = 0.7


class LocalWorker(ApiWorker):
    """It always writes whole files. Its context is short, and every token takes this machine's time."""

    room = 8_000

    def __init__(self, spec: WorkerSpec, models: ModelSettings) -> None:
        if spec.temperature is None:
            spec = spec.model_copy(update={"temperature": TEMPERATURE})
        super().__init__(spec, models)
