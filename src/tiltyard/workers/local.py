"""`local:HF_NAME`: a Hugging Face model that runs in this process, as a worker."""

from tiltyard.workers.api import ApiWorker


class LocalWorker(ApiWorker):
    """It always writes whole files. Its context is short, and every token takes this machine's time."""

    room = 8_000
