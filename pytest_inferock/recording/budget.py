"""The sums of a spend cap: every call reserves its worst case before it is sent, and settles afterwards."""

from decimal import Decimal

from pytest_inferock.core.money import ZERO, rounded_up
from pytest_inferock.records.call import Call
from pytest_inferock.records.reason import Reason, reason


class Budget:
    """It takes no lock: its LocalRun does. A call is given as its journal entry until it has ended."""

    def __init__(self, cap_usd: Decimal) -> None:
        self.cap_usd = cap_usd
        self.settled_usd = self._open_usd = ZERO
        self._open: dict[str, Decimal] = {}

    def objection(self, pending: Call) -> Reason | None:
        """Why no wait could let this call through. A cheaper one still might fit."""
        if pending.id in self._open:
            return reason("cap.sent_twice")
        if pending.reserved_usd is None:
            what = pending.requested_model or pending.path or pending.provider
            why = pending.unpriced_reason or "it has no price"
            return reason("cap.unbounded" if pending.route else "cap.ungraded", what=what, why=why.rstrip("."))
        if (needed := self.settled_usd + pending.reserved_usd) > self.cap_usd:
            amounts = {"cap_usd": self.cap_usd, "next_usd": pending.reserved_usd, "needed_usd": rounded_up(needed)}
            if self.settled_usd:
                return reason("cap.reached", **amounts, used_usd=self.settled_usd)
            return reason("cap.too_dear", **amounts)
        return None

    @property
    def open_calls(self) -> int:
        return len(self._open)

    def has_room(self, pending: Call) -> bool:
        return self.settled_usd + self._open_usd + (pending.reserved_usd or ZERO) <= self.cap_usd

    def reserve(self, pending: Call) -> None:
        self._open[pending.id] = pending.reserved_usd or ZERO
        self._open_usd += self._open[pending.id]

    def release(self, call_id: str) -> Decimal | None:
        """Give back a reservation, and say what it was. None if the call holds none."""
        reserved = self._open.pop(call_id, None)
        self._open_usd -= reserved or ZERO
        return reserved

    def settle(self, call: Call) -> Reason | None:
        """Swap a call's reservation for its cost. Gives the problem, if it cost more than was reserved."""
        reserved = self.release(call.id)
        if reserved is None or call.mocked:
            return None
        # If nothing rules a charge out, it is assumed at its worst.
        worst = min(reserved, call.reserved_usd or reserved) if call.estimated else reserved
        cost = worst if call.cost_usd is None else call.cost_usd
        self.settled_usd += max(cost, reserved) if call.usage_partial else cost
        if cost > reserved:
            return reason("problem.overrun", provider=call.provider, cost_usd=cost, reserved_usd=reserved)
        return None
