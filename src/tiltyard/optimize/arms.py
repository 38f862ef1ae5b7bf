"""One strategy's line of rounds, as the run's entries tell it."""

from dataclasses import dataclass

from tiltyard.ledger.calls import finished_calls, spend_of
from tiltyard.ledger.events import Event
from tiltyard.optimize.entries import Adopted, ArmEnded, Campaign, RoundEnded, RoundStarted, Stop, Strategy
from tiltyard.records.evidence import Attempt
from tiltyard.records.runs import RunReopened
from tiltyard.records.usage import Spend, Usage, total_usage
from tiltyard.runs.state import Run


def campaign_of(run: Run) -> Campaign:
    return run.entries(Campaign)[-1]


@dataclass(frozen=True)
class Arm:
    run: Run
    name: Strategy

    @property
    def rounds(self) -> list[RoundStarted]:
        return [each for each in self.run.entries(RoundStarted) if each.arm == self.name]

    @property
    def endings(self) -> list[RoundEnded]:
        return [each for each in self.run.entries(RoundEnded) if each.arm == self.name]

    @property
    def open_round(self) -> RoundStarted | None:
        return self.rounds[-1] if len(self.rounds) > len(self.endings) else None

    @property
    def adoptions(self) -> list[Adopted]:
        return [each for each in self.run.entries(Adopted) if each.arm == self.name]

    @property
    def head(self) -> str | None:
        return self.adoptions[-1].head if self.adoptions else None

    @property
    def ended(self) -> ArmEnded | None:
        endings = self.run.entries(ArmEnded, since=RunReopened)
        return next((each for each in endings if each.arm == self.name), None)

    @property
    def seconds(self) -> float:
        return sum(each.seconds for each in self.endings)

    @property
    def usage(self) -> Usage:
        return total_usage(call.usage for call in finished_calls(self._events).values())

    @property
    def spend(self) -> Spend:
        return spend_of(self._events)

    @property
    def _events(self) -> list[Event]:
        """Of its workers' calls and its planner's."""
        scopes = {self.name, *(seat.attempt_id for each in self.rounds for seat in each.seats)}
        return [event for event in self.run.events if event.key.partition("/")[0] in scopes]

    def attempts(self, started: RoundStarted) -> list[Attempt]:
        """Those that have finished."""
        seated = {seat.attempt_id for seat in started.seats}
        return [attempt for attempt in self.run.attempts if attempt.attempt_id in seated]

    def reason_to_stop(self) -> Stop | None:
        """Every arm has the same rounds and time, and an equal share of the budget."""
        campaign, budget = campaign_of(self.run), self.run.plan.budget_usd
        counted = [each for each in self.rounds if not self.is_void(each)]
        if len(counted) >= campaign.rounds:
            return "rounds"
        if budget is not None and self.spend.known_usd >= budget / len(campaign.strategies) - 1e-9:
            return "budget"
        if campaign.seconds is not None and self.seconds >= campaign.seconds:
            return "time"
        last_adoption = self.adoptions[-1].round if self.adoptions else 0
        if sum(each.number > last_adoption for each in counted) >= campaign.patience:
            return "stagnation"
        is_recent = any(each.arm == self.name for each in self.run.entries(RoundEnded, since=RunReopened))
        return "no_evidence" if is_recent and self.is_void(self.rounds[-1]) else None

    def is_void(self, started: RoundStarted) -> bool:
        """A round that providers or the machine spoiled uses up none of the allowance of rounds."""
        return all(attempt.status == "invalid" for attempt in self.attempts(started))
