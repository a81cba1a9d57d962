"""The step of a REPLICA service: scaling, rolling out, moving and draining.

Nothing is remembered between steps but the tasks, so a newer event takes over from any point.
Replacements start first. The service dips below its count only when they cannot, never below its
floor, and then keeps the room that it frees.
"""

from itertools import chain, islice
from operator import attrgetter

from moorage_core.fit import Fit
from moorage_core.fleet import Ints
from moorage_core.lifecycle import RUNNING, WAITING, Fault
from moorage_core.service import Recheck, Status
from moorage_core.task import Task
from moorage_deployment import standby, words
from moorage_deployment.leaving import in_order_of_leaving
from moorage_deployment.making_way import WayFinder
from moorage_deployment.moves import Moves, find_moves
from moorage_deployment.step import NEW, Step


class Replicas:
    def __init__(self, step: Step) -> None:
        self.step = step
        self._bequests = [task for task in step.stopped if task.heir_seat]
        deployment = step.service.deployment
        # A move of an earlier deployment is looked at afresh.
        self._movers = [
            task
            for task in step.current.values()
            if task.replaces and task.deployment == deployment
        ]

    def tend(self) -> list[Task]:
        """Returns the tasks that are known to be staying."""
        step = self.step
        self._stop_unstarted_on_draining()
        self._finish_moves()
        self._scale_in()
        self._stop_replaced()
        standby.keep_up(step, self._hand_over_seats())
        self._scale_out()
        if step.change.tasks or any(map(_is_being_placed, step.current.values())):
            return []
        if step.outdated:
            self._make_way()
        moves = Moves() if step.change.tasks else self._move()
        self._drain_regardless(moves)
        if moves.possible or step.unfinished or self._successors():
            return []
        stranded = {task.id for task, _ in moves.stranded}
        return [task for task in step.current.values() if task.id not in stranded]

    def _stop(self, task: Task, cause: str, heir_seat: str = "") -> None:
        self.step.stop(task, words.stop_reason(self.step.service, cause), cause, heir_seat)

    def _successors(self) -> dict[str, Task]:
        """By the task that each moves."""
        current = self.step.current
        return {
            task.replaces: task
            for task in self._movers
            if task.replaces in current and task.id in current
        }

    def _members(self) -> list[Task]:
        """The tasks that count towards the desired ones."""
        moving = self._successors()
        return [task for task in self.step.current.values() if task.id not in moving]

    def _missing(self) -> int:
        # A failing task keeps its place until it has stopped, and its failure has set the backoff.
        template = self.step.service.target.template
        failing = sum(
            task.fault is Fault.USER and task.template == template for task in self.step.stopping
        )
        return -self._surplus() - failing

    def _surplus(self) -> int:
        return len(self.step.current) - len(self._successors()) - self.step.service.desired

    def _heirs(self) -> Ints:
        """How many successors, yet to be created, each instance is promised."""
        fleet, promised = self.step.fleet, self.step.fleet.count(())
        for task in (*self.step.stopping, *self._bequests):
            if task.heir_seat:
                promised[fleet.row[task.heir_seat]] += 1
        return promised

    # Stopping what is no longer wanted

    def _stop_unstarted_on_draining(self) -> None:
        step = self.step
        live = chain(step.current.values(), step.outdated.values())
        for task in [task for task in live if task.instance and task.state is not RUNNING]:
            if step.allowance > 0 and step.is_on_draining(task):
                self._stop(task, words.DRAIN)

    def _finish_moves(self) -> None:
        step, places = self.step, None
        for source, successor in self._successors().items():
            if source not in step.current:
                continue
            if successor.id in step.healthy:
                if step.spares([step.current[source]], step.service.floor):
                    self._stop(step.current[source], successor.cause)
            elif successor.state is WAITING and step.allowance > 0:
                if places is None:
                    fit = Fit(step.fleet, step.need, seated=True)
                    places = fit.places() * bool(fit.quota())
                if step.service.failure or not places[step.fleet.row[successor.seat]]:
                    step.stop(successor, "The move was called off", successor.cause)

    def _scale_in(self) -> None:
        step, service = self.step, self.step.service
        if (surplus := min(self._surplus(), step.allowance)) <= 0:
            return
        members = self._members()
        cause = words.COUNT if service.status is Status.ACTIVE else words.DELETION
        waiting = [task for task in members if task.state is WAITING]
        waiting.reverse()  # The newest first.
        leaving = sorted(waiting, key=attrgetter("seat"))[:surplus]
        placed = [task for task in members if task.state is not WAITING]
        order = in_order_of_leaving(step, placed, ()) if service.desired else placed
        leaving += islice(order, surplus - len(leaving))
        for task in leaving:
            if step.spares([task], service.desired):
                self._stop(task, cause)

    def _stop_replaced(self) -> None:
        """Old tasks go as new ones become healthy."""
        step, service = self.step, self.step.service
        cause = words.DEFINITION if service.status is Status.ACTIVE else words.DELETION
        unready = [task for task in step.outdated.values() if task.id not in step.healthy]
        # One that runs and has yet to prove healthy is better than none.
        needed = max(service.desired - len(step.healthy), 0)
        spared = {task.id for task in [task for task in unready if task.state is RUNNING][:needed]}
        if standing_by := {task.id for task in unready if standby.stands_by(task, service)}:
            leaving = sum(map(step.is_on_draining, step.outdated.values()))
            spared |= standing_by if len(step.healthy) - leaving < service.desired else set()
        for task in unready:
            if task.id not in spared and step.allowance > 0:
                self._stop(task, cause, task.heir_seat)

        old = [task for task in step.outdated.values() if task.id in step.healthy]
        moving = len(self._successors())
        count = min(len(step.healthy) - service.desired - moving, step.allowance, len(old))
        if count > 0:
            ready = (task for task in step.current.values() if task.id in step.healthy)
            order = in_order_of_leaving(step, old, ready) if count < len(old) else old
            for task in list(islice(order, count)):
                self._stop(task, cause)

    # Starting what is missing

    def _hand_over_seats(self) -> list[str]:
        """The room that a task kept passes to its successor, in the commit that retires it.

        Until the deployment is complete a successor passes it on too, through any backoff and
        rollback. Returns the seats that a FAILED deployment leaves.
        """
        step, service = self.step, self.step.service
        bequests, self._bequests = self._bequests, []
        if service.failure or not bequests:
            step.change.retire += [task.id for task in bequests]
            return [task.heir_seat for task in bequests]
        places = Fit(step.fleet, step.need, seated=True).places()
        waiting = [task for task in step.current.values() if task.state is WAITING]
        places -= step.fleet.count(waiting)
        unseated = [task for task in waiting if not task.seat]
        to_come = {task.heir_seat for task in step.stopping}
        missing = self._missing()
        for task in bequests:
            seat, row = task.heir_seat, step.fleet.row[task.heir_seat]
            forfeit = task.fault is Fault.PLATFORM or (task.fault and not service.rolling_out)
            # It may take the room of several to fit one.
            later = seat in to_come
            if places[row] > 0:
                crowded = step.headroom <= 0 and step.stopping and not unseated
                later = bool(crowded or not step.may_launch)
            if not forfeit and (step.allowance <= 0 or later):
                self._bequests.append(task)
                continue
            step.change.retire.append(task.id)
            if forfeit or places[row] <= 0:
                continue
            places[row] -= 1
            seats = {"seat": seat, "heir_seat": seat * service.rolling_out}
            if unseated:
                step.write(unseated.pop().revise(blocker="", reason=NEW, **seats))
            elif missing > 0 and step.headroom > 0:
                missing -= 1
                moved = task.template == service.target.template and not task.fault
                step.start(None, replaces=task.id * moved, cause=task.cause * moved, **seats)
        return []

    def _scale_out(self) -> None:
        step = self.step
        # Where the ceiling binds, a place under it that a task gave up is its heir's.
        headroom = step.headroom - len(self._bequests)
        for _ in range(min(self._missing(), headroom, step.allowance) if step.may_launch else 0):
            step.start()

    def _make_way(self) -> None:
        step, service = self.step, self.step.service
        blocked = [task for task in step.current.values() if task.state is WAITING]
        under_way = len(step.stopping) + len(self._bequests)
        wanted = len(blocked) + self._missing() - under_way
        if wanted <= 0 or not step.may_launch:
            return
        step.wants_room = True
        unproven = len(step.current) > len(blocked) + len(step.healthy & step.current.keys())
        if unproven and step.healthy.isdisjoint(step.current):
            return  # A release that has not run once is worth no task that does.
        if blocked and Fit(step.fleet, step.need).any():
            return  # Placement has yet to see that room.

        finder, doing = WayFinder(step, self._heirs()), f"roll out {service.target.definition}"
        # Stopping first is for a rollout that can end with as many tasks as the service has now.
        placed = len(step.current) - len(blocked)
        fit = finder.without_old_tasks()
        attainable = placed + min(fit.quota(), int(fit.places().sum()))
        worthwhile = attainable >= min(service.desired, placed + len(step.outdated))
        lacking_room = min(max(len(blocked) - under_way, 0), wanted)
        for way in finder.ways(lacking_room, wanted - lacking_room) if worthwhile else ():
            for task in way.victims:
                self._stop(task, words.DEFINITION, way.seat)
        if step.change.tasks or under_way or unproven or self._daemon_is_due():
            return
        if not all(
            t.id in step.healthy or standby.stands_by(t, service) for t in step.outdated.values()
        ):
            return
        present, healthy = Fit(step.fleet, step.need), len(step.healthy)
        if not fit.any():
            step.stall = f"unable to {doing}: {fit.blocker()}"
        elif not worthwhile:
            step.stall = words.too_few_would_fit(service, doing, attainable, present)
        elif present.any():
            step.stall = words.no_leeway(service, doing, healthy)
        else:
            left = min(healthy, service.desired) - finder.fewest_victims()
            step.stall = words.held_by_floor(service, doing, present.blocker(), left)

    def _daemon_is_due(self) -> bool:
        """Then room that is about to be offered looks as if it were lacking."""
        due = bool(self.step.fleet.daemon_due.any())
        self.step.wants_room |= due
        self.step.unfinished |= due
        return due

    # Moving

    def _move(self) -> Moves:
        step, service, members = self.step, self.step.service, self._members()
        if not members or len(members) > service.desired:
            return Moves()
        self._notice_new_attributes()
        waiting = [task for task in members if task.state is WAITING]
        if waiting and Fit(step.fleet, step.need).any():
            return Moves()
        successors = {task.id for task in self._successors().values()}
        improving = (
            len(members) == service.desired
            and not (step.outdated or step.stopping or self._bequests)
            and all(task.id in step.healthy or task.id in successors for task in members)
        )
        if successors and step.headroom <= 0:
            return Moves()
        moves = find_moves(step, members, self._heirs(), improving=improving)
        if (moves.stranded or moves.unmet) and self._daemon_is_due():
            return Moves()
        # A target binds the deployment that changes it. To others it is a wish.
        before = service.last_good.rules.spreads if service.last_good else None
        if (
            moves.unmet
            and Recheck.SPREAD in service.recheck
            and before != service.target.rules.spreads
        ):
            step.stall = step.stall or words.spread_unmet(moves.unmet)
        step.remark = moves.unmet
        if moves.possible and step.may_launch:
            self._begin(moves)
        step.unfinished |= any(move.cause != words.REBALANCING for move in moves.possible)
        return moves

    def _notice_new_attributes(self) -> None:
        step, service = self.step, self.step.service
        counts = {name: step.fleet.relabels[name] for name in service.target.rules.attributes}
        changed = any(counts.get(name, seen) != seen for name, seen in service.relabels)
        more = {Recheck.CONSTRAINTS, Recheck.DRIFT} if changed and service.rebalances else set()
        step.service = service.amend(
            relabels=tuple(sorted(counts.items())), recheck=service.recheck | more
        )

    def _begin(self, moves: Moves) -> None:
        step, service = self.step, self.step.service
        first, quota = moves.possible[0], step.quota
        if service.ceiling > service.desired and (quota or not self._at_rest()):
            for move in moves.possible[: max(min(step.headroom, step.allowance, quota), 0)]:
                step.start(seat=move.destination, replaces=move.task.id, cause=move.cause)
            return
        would_fit = step.quota_without([first.task]) > 0
        for move in moves.possible:
            if (would_fit or move.cause == words.DRAIN) and step.spares([move.task], service.floor):
                self._stop(move.task, move.cause, move.destination)
        if step.change.tasks or step.stall or not self._at_rest():
            return
        doing = self._doing(first.task, first.cause, len(moves.possible))
        if not (full := Fit(step.fleet, step.need).quota_blocker()):
            step.stall = words.no_leeway(service, doing, len(step.healthy))
        elif would_fit:
            step.stall = words.held_by_floor(service, doing, full, len(step.healthy) - 1)
        else:
            step.stall = f"unable to {doing}: {full}"

    def _drain_regardless(self, moves: Moves) -> None:
        """A task with nowhere to go stays. Only a drain takes the service down to its floor."""
        step, service = self.step, self.step.service
        stranded = moves.stranded
        if step.stall or service.failure or service.backoff.rounds:
            left = (*step.outdated.values(), *(step.current.values() if service.failure else ()))
            stranded = stranded + [
                (task, words.DRAIN) for task in left if step.is_on_draining(task)
            ]
        if not stranded or step.change.tasks or not self._at_rest():
            return
        for task, cause in dict(stranded).items():
            if cause == words.DRAIN and step.spares([task], service.floor):
                self._stop(task, cause)
        if not step.change.tasks and not step.stall and moves.stranded:
            (task, cause), blocker = stranded[0], Fit(step.fleet, step.need).room_blocker()
            doing = self._doing(task, cause, len(stranded))
            step.stall = (
                words.held_by_floor(service, doing, blocker, len(step.healthy) - 1)
                if cause == words.DRAIN
                else f"unable to {doing}: {blocker}. No task is stopped with nowhere to go"
            )

    def _at_rest(self) -> bool:
        """Whether nothing is under way whose end could change what is possible."""
        step = self.step
        placed = (task for task in step.current.values() if task.state is not WAITING)
        ending = step.stopping or (self._bequests and step.may_launch)
        return not ending and all(
            t.id in step.healthy for t in chain(placed, step.outdated.values())
        )

    def _doing(self, task: Task, cause: str, count: int) -> str:
        if cause == words.DRAIN:
            return f"drain {self.step.instances[task.instance].hostname}"
        return f"move {words.tasks(count)} for {cause}"


def _is_being_placed(task: Task) -> bool:
    return task.state is WAITING and bool(task.seat or not task.blocker)
