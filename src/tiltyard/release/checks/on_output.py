"""The built-in checks on what an agent said."""

import json
import re
from collections.abc import Mapping

from tiltyard.release.checks.specs import Citations, Contains, JsonSchema, Regex
from tiltyard.release.checks.subject import CheckResult, NoEvidenceError, Subject, failed, passed
from tiltyard.release.redaction import marker
from tiltyard.tables.cells import name_key

_VARIABLE = re.compile(r"\{\{\s*([\w.-]+)\s*\}\}")
_FENCED = re.compile(r"```\w*\n(.*)```", re.DOTALL)


def filled(template: str, variables: Mapping[str, str]) -> str:
    """Raises KeyError for a variable that the case lacks."""
    return _VARIABLE.sub(lambda found: variables[name_key(found[1])], template)


def contains(spec: Contains, subject: Subject) -> CheckResult:
    try:
        value = filled(spec.value, subject.variables)
    except KeyError as error:
        raise NoEvidenceError(f"the case has no variable {error}", "evaluation") from None
    text = subject.text
    found = value.casefold() in text.casefold() if spec.ignore_case else value in text
    if found != spec.absent:
        return passed()
    return failed("the output holds the forbidden text" if found else f"the output lacks {spec.value!r}")


def regex(spec: Regex, subject: Subject) -> CheckResult:
    found = re.search(spec.pattern, subject.text) is not None or marker(spec.pattern) in subject.text
    if found != spec.absent:
        return passed()
    return failed("the output matches the forbidden pattern" if found else "the output lacks the pattern")


def json_schema(spec: JsonSchema, subject: Subject) -> CheckResult:
    from jsonschema.validators import validator_for
    from referencing import Registry

    validator = validator_for(spec.json_schema)
    validator.check_schema(spec.json_schema)
    fenced = _FENCED.fullmatch(subject.text.strip())
    try:
        document = json.loads(fenced[1] if fenced else subject.text)
    except (ValueError, RecursionError):
        return failed("the output is not JSON")
    # An empty registry keeps a `$ref` from being fetched over the network.
    error = next(validator(spec.json_schema, registry=Registry()).iter_errors(document), None)
    return passed() if error is None else failed(f"{error.json_path} breaks the schema's {error.validator!r}")


def citations(spec: Citations, subject: Subject) -> CheckResult:
    snapshot = subject.trace.retrieved
    if snapshot is None:
        raise NoEvidenceError("the trace holds no retrieval snapshot")
    cited = [found[found.lastindex or 0] for found in re.finditer(spec.pattern, subject.text)]
    if invented := [name for name in cited if name not in snapshot]:
        return failed(f"it cites {invented[0]!r}, which was not retrieved")
    return (
        passed() if len(cited) >= spec.minimum else failed(f"it has {len(cited)} of {spec.minimum} citations")
    )
