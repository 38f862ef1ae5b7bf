"""A Hugging Face model that runs in this process. It needs no key, and costs nothing."""

import asyncio
import threading
from concurrent.futures import Future
from importlib.util import find_spec

from tiltyard.errors import UsageError
from tiltyard.models.chat import Reply, Request
from tiltyard.models.faults import tidy_message
from tiltyard.models.generation import Generator, PromptTooLongError
from tiltyard.records.usage import Usage
from tiltyard.records.workers import FaultKind, ProviderFault

_loaded: dict[str, Future[Generator]] = {}
# Transformers changes process-wide state while it loads.
_loading = threading.Lock()


class LocalModel:
    supports_tools = False

    def __init__(self, name: str) -> None:
        self.name = name

    def check(self) -> None:
        if missing := [package for package in ("torch", "transformers") if find_spec(package) is None]:
            raise UsageError(
                "missing_extra",
                f"local:{self.name} needs {' and '.join(missing)}.",
                'In Tiltyard\'s folder, run `pip install ".[local]"` or `make setup EXTRAS=local`.',
            )

    async def send(self, request: Request) -> Reply:
        stop = threading.Event()
        try:
            async with asyncio.timeout(request.timeout):
                generator = await asyncio.wrap_future(_load(self.name))
                return await asyncio.to_thread(generator.generate, request, stop)
        except TimeoutError:
            return _failure("machine", f"{self.name} gave no answer within {request.timeout:.3g} s")
        except PromptTooLongError as error:
            return _failure("model", str(error))
        except Exception as error:  # A failed download, an unknown architecture, no memory, no chat template.
            return _failure("machine", f"{self.name} cannot run: {error}")
        finally:
            stop.set()


def _load(name: str) -> Future[Generator]:
    """Once for each process. The thread is a daemon, so that a long download cannot hold up Ctrl-C."""
    future: Future[Generator] = Future()
    # A running future cannot be cancelled by one of the several callers that wait for it.
    future.set_running_or_notify_cancel()

    def load() -> None:
        try:
            with _loading:
                future.set_result(Generator(name))
        except Exception as error:
            del _loaded[name]
            future.set_exception(error)

    if (first := _loaded.setdefault(name, future)) is future:
        threading.Thread(target=load, daemon=True).start()
    return first


def _failure(kind: FaultKind, message: str) -> Reply:
    fault = ProviderFault(kind=kind, message=tidy_message(message))
    return Reply(fault=fault, usage=Usage(calls=1, cost_usd=0.0))
