"""Jobs that run a benchmark. Both sides of a measurement are one job, so they share one quiet host."""

import asyncio
import contextlib
import time
import zlib
from collections.abc import AsyncIterator
from typing import ClassVar

from tiltyard.attempts.job import Job, JobResult
from tiltyard.errors import UsageError
from tiltyard.measuring.harness import adds_metric_line
from tiltyard.measuring.procedure import FEWEST_PAIRS
from tiltyard.measuring.sampling import CommandSampler, SampleError, common_metrics, compare
from tiltyard.measuring.terms import refuse_unknown_metrics
from tiltyard.records.base import Record, printable
from tiltyard.records.contract import Contract
from tiltyard.records.evidence import Baseline, Findings, Status
from tiltyard.records.journal import Journal
from tiltyard.records.measuring import Benchmark, BenchSide, Measurement, Require
from tiltyard.referee.preparation import prepare_checkout
from tiltyard.referee.prepared_checkout import PreparedCheckout, SetupError
from tiltyard.workspace.guard import scratch_folder
from tiltyard.workspace.locks import host_busy, host_quiet
from tiltyard.workspace.trees import Trees


class BenchResult(Record):
    """A measurement, or the reason why there is none."""

    measurement: Measurement | None = None
    problem: str = ""
    status: Status = "invalid"
    """What the problem makes of the candidate."""

    def applied_to(self, findings: Findings, require: Require = "faster") -> Findings:
        """The findings on a patch that passed its gates, now that it has been measured too."""
        if (found := self.measurement) is None:
            return findings.model_copy(update={"status": self.status, "reason": self.problem})
        status: Status = "passed" if found.verdict == "improved" else "failed"
        if require == "no-slower" and found.verdict != "worse":
            status = "passed"
        if found.verdict == "inconclusive" and len(found.pairs) < FEWEST_PAIRS:
            status = "invalid"  # The time budget ran out before anything could be seen.
        reason = found.reason
        if found.verdict == "inconclusive" and status == "passed":
            reason = f"passed with an inconclusive benchmark, so a slowdown is not ruled out: it {reason}"
        return findings.model_copy(update={"status": status, "reason": reason, "measurement": found})


class MeasureJob(Job[BenchResult]):
    """Each side is a patch against the contract's base, and is built in a checkout of its own."""

    needs_idle_host: ClassVar[bool] = True

    benchmark: Benchmark
    baseline_patch: bytes = b""
    candidate_patch: bytes
    import_roots: tuple[str, ...] = ()
    seed: int = 0
    least_pairs: int = 0
    is_trusted: bool = False
    """The candidate is the user's own commit, so a new METRIC line in its source is no forgery."""

    async def run(self, journal: Journal) -> JobResult[BenchResult]:
        if not self.is_trusted and adds_metric_line(self.candidate_patch):
            problem = "writes a METRIC line of its own"
            return JobResult(found=BenchResult(problem=problem, status="disqualified"))
        await journal.note("measure", "waiting for a quiet host")
        try:
            async with (
                host_quiet(),
                _sampler("baseline", self, self.baseline_patch) as baseline,
                _sampler("candidate", self, self.candidate_patch) as candidate,
            ):
                await journal.note("measure", "measuring")
                found = await compare(
                    baseline, candidate, self.benchmark, seed=self.seed, least_pairs=self.least_pairs
                )
        except SampleError as error:
            if error.side == "baseline":
                return JobResult(found=BenchResult(problem=printable(f"on the baseline, {error.problem}")))
            status: Status = "disqualified" if error.forged else "failed"
            return JobResult(found=BenchResult(problem=printable(error.problem), status=status))
        return JobResult(found=BenchResult(measurement=found))


class Probe(Record):
    """One run of a benchmark."""

    printed: tuple[str, ...] = ()
    problem: str | None = None


class ProbeJob(Job[Probe]):
    """Shows that a benchmark works on the base, and what it prints, before anything is spent."""

    benchmark: Benchmark
    import_roots: tuple[str, ...] = ()

    async def run(self, journal: Journal) -> JobResult[Probe]:
        try:
            async with host_busy(), _sampler("baseline", self, b"") as sampler:
                await sampler.build()
                started = time.monotonic()
                await sampler.sample()
                seconds = time.monotonic() - started
        except SampleError as error:
            return JobResult(found=Probe(problem=printable(f"the benchmark fails: {error.problem}")))
        try:
            refuse_unknown_metrics(self.benchmark, common_metrics(sampler))
        except UsageError as error:
            return JobResult(found=Probe(problem=f"t{error.message[1:-1]} (u{error.fix[1:-1]})"))
        # A first run is often the slowest, so only a budget that is plainly too short is refused.
        if (needed := FEWEST_PAIRS * seconds) > self.benchmark.seconds:
            problem = (
                f"the benchmark takes {seconds:.1f} s, so it needs --bench-seconds {4 * needed:.0f} or more"
            )
            return JobResult(found=Probe(problem=problem))
        return JobResult(found=Probe(printed=tuple(common_metrics(sampler))))


async def probed(contract: Contract, baseline: Baseline, journal: Journal) -> Baseline:
    """The baseline, once the contract's benchmark gate, if it has one, has been tried too."""
    if contract.bench is None or baseline.cannot_run or baseline.invalid:
        return baseline
    job = ProbeJob(contract=contract, benchmark=contract.bench.benchmark, import_roots=baseline.import_roots)
    if problem := (await job.run(journal)).found.problem:
        return Baseline(cannot_run=problem)
    is_meant_to_pass = contract.wants_speed and not baseline.shows_need
    return baseline.model_copy(update={"notes": ()}) if is_meant_to_pass else baseline


async def benchmarked(
    contract: Contract, baseline: Baseline, patch: bytes, findings: Findings, journal: Journal
) -> Findings:
    """The findings after the contract's benchmark gate, if it has one. Call it outside `host_busy`."""
    if contract.bench is None or findings.status != "passed":
        return findings
    job = MeasureJob(
        contract=contract,
        benchmark=contract.bench.benchmark,
        candidate_patch=patch,
        import_roots=baseline.import_roots,
        seed=zlib.crc32(patch),
    )
    return (await job.run(journal)).found.applied_to(findings, contract.bench.require)


@contextlib.asynccontextmanager
async def _sampler(
    side: BenchSide, job: MeasureJob | ProbeJob, patch: bytes
) -> AsyncIterator[CommandSampler]:
    try:
        async with patched_checkout(job.contract, patch, job.import_roots) as prepared:
            yield CommandSampler(side, job.benchmark, prepared)
    except SetupError as error:
        raise SampleError(side, str(error)) from error


@contextlib.asynccontextmanager
async def patched_checkout(
    contract: Contract, patch: bytes, import_roots: tuple[str, ...]
) -> AsyncIterator[PreparedCheckout]:
    with scratch_folder() as folder:
        trees = Trees(contract.base, folder / "git") if contract.base else None
        tree = await asyncio.to_thread(trees.apply, patch) if trees else None
        async with prepare_checkout(contract, tree, trees=trees, import_roots=import_roots) as prepared:
            yield prepared
