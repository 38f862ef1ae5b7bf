"""How a model asks a question or names follow-up work: a marked line in its closing message."""

import re

from tiltyard.records.workers import WorkerReport
from tiltyard.workers.result_file import MOST_FOLLOW_UPS

HOW_TO_REMARK = (
    "If the task cannot be done without a decision from its author, do not guess: change nothing, and end "
    "with a line that starts with ASK-USER: and holds your question, with its question mark. If you notice "
    "other work that should be done later, end with one line for each piece, starting with FOLLOW-UP-TASK:"
)

_REMARK = re.compile(r"[ \t*_>-]{0,8}(ASK-USER|FOLLOW-UP-TASK)[*_]{0,2}:[*_]{0,2}(.*)")
_NOTHING = re.compile(r"\W*(none|n/a|nothing|no questions?)?\W*", re.IGNORECASE)


def with_remarks(report: WorkerReport) -> WorkerReport:
    """Move the marked lines out of the text. A question runs on, since it may list the choices."""
    lines: dict[str, list[str]] = {"text": [], "ASK-USER": [], "FOLLOW-UP-TASK": []}
    section, in_code = "text", False
    for line in report.text.split("\n"):
        in_code ^= line.lstrip().startswith("```")
        if in_code or not (remark := _REMARK.match(line)):
            lines[section].append(line)
        elif not _NOTHING.fullmatch(remark[2]) or (remark[1] == "ASK-USER" and not remark[2].strip()):
            lines[remark[1]].append(remark[2].strip())
            section = "ASK-USER" if remark[1] == "ASK-USER" else "text"
    found = {
        "text": "\n".join(lines["text"]).rstrip(),
        "question": "\n".join(lines["ASK-USER"]).strip() or None,
        "follow_ups": tuple(lines["FOLLOW-UP-TASK"][:MOST_FOLLOW_UPS]),
    }
    return report.model_copy(update=found)


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
