"""A device's update on its way into a secure sum."""

from fedmrl.secure.grid import Summand
from fedmrl.secure.member import Member
from fedmrl.secure.protocol import Abandoned, Step
from fedmrl.secure.sums import enter
from fedmrl.wire.charter import Charter
from fedmrl.wire.messages import Answer, Assignment


class Summing:
    """An update is masked once. In two sums that differ by one device, it would give that device's update away."""

    def __init__(self, name: str, charter: Charter) -> None:
        self._name, self._minimum, self._seed = name, charter.defences.minimum, charter.seed
        self._unmasked: tuple[Answer, Summand] | None = None
        self._sum: str | None = None
        self._member: Member | None = None

    def hold(self, trained_for: Answer, summand: Summand) -> None:
        self._unmasked = trained_for, summand

    def needs_training(self, assignment: Assignment) -> bool:
        turn = assignment.turn
        return bool(turn and turn.request and turn.step == Step.KEYS and not self._summand_for(assignment))

    def answer(self, assignment: Assignment) -> bytes | None:
        """The answer to the assignment's turn, the first time that it can be given. Raises `Abandoned` to refuse."""
        if not (turn := assignment.turn) or not turn.request:
            return None
        if turn.sum != self._sum and turn.step == Step.KEYS:
            if not (summand := self._summand_for(assignment)):
                return None
            base, round = assignment.base.sha256, assignment.round
            self._member = enter(
                summand, turn.request, self._minimum, base, seed=self._seed, name=self._name, round=round
            )
            self._sum = turn.sum
        if not self._member or turn.sum != self._sum:
            raise Abandoned("it has restarted, and its keys are gone")
        if turn.step < self._member.answered:
            return None
        if turn.step == Step.MASKED:
            self._unmasked = None
        return self._member.answer(turn.step, turn.request)

    def _summand_for(self, assignment: Assignment) -> Summand | None:
        return self._unmasked[1] if self._unmasked and self._unmasked[0].answers(assignment) else None
