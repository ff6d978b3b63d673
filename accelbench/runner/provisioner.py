"""Gets cloud machines and gives them back: the journal, the waiting and the failover."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, replace
from functools import partial

from accelbench import errors, providers
from accelbench.config.spelling import counted
from accelbench.parallel import in_parallel
from accelbench.providers.base import Cloud, Order, Request, Resource, Slot
from accelbench.remote.vm import Vm
from accelbench.runner import deletion, journal, orders, polling
from accelbench.runner.budget import Allowance
from accelbench.runner.failover import Failover, ZoneNotAnswering
from accelbench.runner.rates import of_allocation
from accelbench.runner.run_folder import RunState

_log = logging.getLogger(__name__)
_SEND_SECONDS = _TIMER_SECONDS = 300
_NO_DEADLINE = "If this process dies, the machines bill until `pkb sweep --delete` runs."
ACCEPTING_NO_DEADLINE = "To run with no deadline but this process's own, give --allow_no_deadline."

Connect = Callable[[Order, Slot, float, Callable[[], bool]], None]
"""Given the placed order, the slot, when it was asked for, and whether it is still wanted."""


class Provisioner:
    """Records each creation, deletion and bill in the run's state as it happens."""

    def __init__(
        self, state: RunState, save: Callable[[], None], allowance: Allowance, timeout: float
    ) -> None:
        self._state = state
        self._save = save
        self._allowance = allowance
        self._timeout = timeout
        self._announced: set[str | None] = set()
        self.cancelled = threading.Event()

    @property
    def resources(self) -> list[Resource]:
        return [Resource(**fields) for fields in list(self._state.resources.values())]

    def create_shared(self, requests: Sequence[Request]) -> None:
        in_parallel(partial(self._create, is_cancelled=self.cancelled.is_set), requests)

    def create(self, request: Request) -> None:
        """What the machines turn out to need once they run. It is deleted with them."""
        self._create(request, is_cancelled=lambda: False)

    def acquire(self, order: Order, connect: Connect) -> None:
        cloud = providers.allocator(order.cloud)
        if not isinstance(cloud, Cloud):  # It has no zones to fail over to.
            self._attempt(order, cloud.requests(order), connect)
            return
        failover = Failover(orders.allowed_zones(order), cloud.region_of)
        while True:
            order = replace(order, zone=failover.zone)
            requests = cloud.requests(order)
            try:
                self._attempt(order, requests, connect)
                return
            except (polling.Cancelled, errors.Resource.Preempted):
                raise
            except errors.Error as failure:
                if not failover.after(failure):
                    raise failover.final_error(
                        _wanted(order.slots), order.run.reservation
                    ) from None
                _log.warning("%s: %s Trying %s.", order.zone, failure, failover.zone)
            # If this fails, there is no next attempt: two sets of machines must never be billed.
            self.release([each.resource for each in requests if not each.can_wait_for_teardown])
            bills = (self._state.bills.get(request.resource.request_id) for request in requests)
            spent = max((bill["end"] - bill["start"] for bill in bills if bill), default=0)
            order = replace(order, seconds=order.seconds - round(spent))

    def acquire_again(self, order: Order, slots: Collection[str], connect: Connect) -> None:
        """Gives back the machines of those slots, and gets new ones beside those that stay."""
        billed = (key for key, bill in self._state.bills.items() if bill["slot"] in slots)
        held = self._state.resources
        self.release([Resource(**held[key]) for key in billed if key in held])
        self._attempt(order, providers.allocator(order.cloud).replacements(order, slots), connect)

    def _attempt(self, order: Order, requests: list[Request], connect: Connect) -> None:
        failures: list[errors.Error] = []

        def is_cancelled() -> bool:
            return bool(failures) or self.cancelled.is_set()

        def get(request: Request) -> None:
            slots = [s for s in order.slots if s.name in (request.slot, *request.more_slots)]
            try:
                self.cancelled.wait(order.run.vm_groups[slots[0].group].provision_delay_seconds)
                asked = time.time()
                self._open_bill(order, request, self._create(request, is_cancelled))
                in_parallel(lambda slot: connect(order, slot, asked, is_cancelled), slots)
            except errors.Error as failure:  # The first is the cause. It calls off the others.
                failures.append(failure)

        filled = {name for request in requests for name in (request.slot, *request.more_slots)}
        wanted = _wanted([slot for slot in order.slots if slot.name in filled])
        _log.info("Asking for %s in %s.", wanted, order.zone or order.cloud)
        self._announce(order, requests)
        supports = [request for request in requests if request.slot is None]
        for layer in sorted({orders.layer_of(each.resource) for each in supports}):
            due = [each for each in supports if orders.layer_of(each.resource) == layer]
            in_parallel(partial(self._create, is_cancelled=is_cancelled), due)
        in_parallel(get, [request for request in requests if request.slot])
        if failures:
            raise failures[0]

    def _announce(self, order: Order, requests: list[Request]) -> None:
        minutes = f"{order.seconds / 60:.3g} minutes"
        for protection in {r.protection for r in requests if r.slot} - self._announced:
            self._announced.add(protection)
            if protection:
                _log.info("%s deletes them after %s, whatever happens here.", protection, minutes)
            else:
                _log.warning(_NO_DEADLINE)

    def confirm_deadline(
        self, order: Order, slot: Slot, vm: Vm, is_cancelled: Callable[[], bool]
    ) -> None:
        """Raises if the machine has none after all, unless the user accepts that."""
        confirm = partial(providers.allocator(order.cloud).confirm_deadline, order, slot, vm)
        try:
            seconds = min(_TIMER_SECONDS, self._timeout)
            polling.until(confirm, seconds, f"the timer of {vm.name}", is_cancelled)
        except (errors.Resource.NoDeadline, polling.GaveUp) as error:
            if not order.run.lifecycle.allow_no_deadline:
                raise errors.Resource.NoDeadline(f"{error} {ACCEPTING_NO_DEADLINE}") from None
            _log.warning("%s %s", error, _NO_DEADLINE)
            for bill in self._state.bills.values():
                bill["is_enforced"] &= bill["slot"] != slot.name

    def _create(self, request: Request, is_cancelled: Callable[[], bool]) -> float:
        """Returns when it began to be billed."""
        resource, cloud = request.resource, providers.allocator(request.resource.cloud)
        if is_cancelled():
            raise polling.Cancelled(f"No longer asking for {resource}.")
        journal.write(journal.Entry(resource))
        self._state.resources[resource.request_id] = asdict(resource)
        self._save()
        _log.debug("%s for %s", request.method, resource)
        try:
            send = partial(cloud.create, request)
            token = polling.until(send, min(_SEND_SECONDS, self._timeout), "the API", is_cancelled)
        except polling.GaveUp as error:
            raise ZoneNotAnswering(str(error)) from None
        except errors.Error as error:
            if not isinstance(error, polling.Cancelled):
                journal.write(journal.Entry(resource, is_answered=True))
            raise
        journal.write(journal.Entry(resource, is_answered=True))

        unbilled_until, reason = time.time(), ""

        def is_ready() -> bool:
            nonlocal unbilled_until, reason
            progress = cloud.progress(request, token)
            if not progress.is_billed:
                unbilled_until = time.time()
            if progress.reason and progress.reason != reason:
                _log.info("%s", reason := progress.reason)
            return progress.is_ready

        if request.wait_seconds:
            _log.info("Waiting up to %.3g minutes for capacity.", request.wait_seconds / 60)
        seconds = request.wait_seconds + self._timeout
        polling.until(is_ready, seconds, str(resource), is_cancelled, cloud.longest_pause)
        return unbilled_until

    def _open_bill(self, order: Order, request: Request, start: float) -> None:
        rates = self._allowance.rates.get(request.slot or "", {})
        # A zone may have been allowed through its region.
        rate = rates.get(order.zone or "") or rates.get(request.resource.location)
        if not order.abilities.is_rented:
            rate = of_allocation(order, self._allowance.price_file)
        held = order.run.reservation
        due = min(start + order.seconds, order.run.reserved_until)
        self._state.bills[request.resource.request_id] = {
            "slot": request.slot,
            "more_slots": list(request.more_slots),
            "hourly": rate and rate.usd,
            "most_hourly": rate and rate.most_usd,
            "price_labels": rate.labels if rate else {},
            "start": start,
            "due": due,
            "ends_with": held.name if held and due == held.deadline else None,
            "is_enforced": request.protection is not None,
            "end": None,
        }
        if not order.abilities.is_rented:
            self._state.bills[request.resource.request_id]["least_seconds"] = 0

    def release(self, resources: Sequence[Resource]) -> None:
        def on_gone(resource: Resource, was_there: bool) -> None:
            self._state.resources.pop(resource.request_id, None)
            if bill := self._state.bills.get(resource.request_id):
                bill["end"] = time.time()
                if not was_there and bill["end"] > bill["due"]:  # It went while nobody watched.
                    unknown = dict.fromkeys(("hourly", "most_hourly"))
                    bill |= {"end": bill["due"]} if bill["is_enforced"] else unknown

        asked_for = [each for each in resources if each.request_id in self._state.resources]
        failures = deletion.delete_all(asked_for, self._timeout, on_gone)
        if failures:
            raise errors.Resource.CleanupError(
                "".join(f"Could not delete {each}: {cause}\n" for each, cause in failures.items())
                + "That may still be billed. It stays in the journal: run `pkb sweep --delete`."
            )

    def why_gone(self, slot_name: str) -> errors.Error | None:
        """What the cloud says became of a machine. None if it is there, or there is no answer."""
        for request_id, bill in list(self._state.bills.items()):
            slots = (bill["slot"], *bill.get("more_slots", ()))
            if slot_name in slots and (fields := self._state.resources.get(request_id)):
                try:
                    return providers.allocator(fields["cloud"]).why_gone(Resource(**fields))
                except errors.Error as error:
                    _log.debug("Could not ask about %s: %s", slot_name, error)
        return None


def _wanted(slots: Sequence[Slot]) -> str:
    spec = slots[0].spec
    kind = spec.tpu.tpu_type if spec.tpu else spec.vm_spec.machine_type
    count, is_uniform = len(slots), all(slot.spec == spec for slot in slots)
    return f"{count} x {kind}" if kind and is_uniform else counted(count, "machine")
