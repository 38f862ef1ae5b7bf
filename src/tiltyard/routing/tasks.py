"""What the router remembers of the tasks in progress."""

from collections import OrderedDict
from dataclasses import dataclass, field

from tiltyard.routing.beliefs import EASE, SIZE, TaskEffect

REMEMBERED = 4096


@dataclass
class Progress:
    failed: list[int] = field(default_factory=list)
    skipped: set[int] = field(default_factory=set)
    accepted: bool = False
    ease: TaskEffect = field(default_factory=lambda: TaskEffect(EASE))
    size: TaskEffect = field(default_factory=lambda: TaskEffect(SIZE))

    @property
    def attempted(self) -> bool:
        return self.accepted or bool(self.failed)

    def note(self, worker: int, accepted: bool) -> None:
        if accepted:
            self.accepted = True
        elif worker not in self.failed:
            self.failed.append(worker)


class Tasks:
    """Callers need not say when a task is over: the one left untouched longest makes room."""

    def __init__(self) -> None:
        self._recent: OrderedDict[str, Progress] = OrderedDict()

    def peek(self, task_id: str) -> Progress:
        return self._recent.get(task_id) or Progress()

    def touch(self, task_id: str) -> Progress:
        progress = self._recent[task_id] = self.peek(task_id)
        self._recent.move_to_end(task_id)
        if len(self._recent) > REMEMBERED:
            self._recent.popitem(last=False)
        return progress
