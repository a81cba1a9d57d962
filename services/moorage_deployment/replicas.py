"""The step of a REPLICA service: scaling, rolling out, moving and draining.

Nothing is remembered between steps but the tasks, so a newer event takes over from any point.
Replacements start first. The service dips below its count only when they cannot, never below its
floor, and then keeps the room that it frees.
"""

from itertools import islice
from operator import attrgetter

from moorage_core.fit import Fit
from moorage_core.fleet import Ints
from moorage_core.lifecycle import RUNNING, WAITING, Fault
from moorage_core.service import Recheck, Status
from moorage_core.task import Task
from moorage_deployment import words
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
        self._hand_over_seats()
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
        for task in [t for t in step.current.values() if t.instance and t.state is not RUNNING]:
            if step.allowance > 0 and step.instances[task.instance].draining:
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
                    places = Fit(step.fleet, step.need, seated=True).places()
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
        unproven = [task for task in unready if task.state is RUNNING][:needed]
        spared = {task.id for task in unproven}
        for task in unready:
            if task.id not in spared and step.allowance > 0:
                self._stop(task, cause)

        old = [task for task in step.outdated.values() if task.id in step.healthy]
        moving = len(self._successors())
        count = min(len(step.healthy) - service.desired - moving, step.allowance, len(old))
        if count > 0:
            ready = (task for task in step.current.values() if task.id in step.healthy)
            order = in_order_of_leaving(step, old, ready) if count < len(old) else old
            for task in list(islice(order, count)):
                self._stop(task, cause)

    # Starting what is missing

    def _hand_over_seats(self) -> None:
        """The room that a task kept passes to its successor, in the commit that retires it."""
        step = self.step
        if not self._bequests:
            return
        places = Fit(step.fleet, step.need, seated=True).places()
        waiting = [task for task in step.current.values() if task.state is WAITING]
        places -= step.fleet.count(waiting)
        unseated = [task for task in waiting if not task.seat]
        to_come = {task.heir_seat for task in step.stopping}
        missing = self._missing()
        bequests, self._bequests = self._bequests, []
        for task in bequests:
            row = step.fleet.row[task.heir_seat]
            if step.allowance <= 0 or (places[row] <= 0 and task.heir_seat in to_come):
                self._bequests.append(task)  # It takes the room of several to fit one.
                continue
            step.change.retire.append(task.id)
            if places[row] <= 0:
                continue
            places[row] -= 1
            if unseated:
                step.write(unseated.pop().revise(seat=task.heir_seat, blocker="", reason=NEW))
            elif missing > 0 and step.headroom > 0 and step.may_launch:
                missing -= 1
                moved = task.template == step.service.target.template
                step.start(seat=task.heir_seat, replaces=task.id * moved, cause=task.cause * moved)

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
        if blocked and Fit(step.fleet, step.need).places().any():
            return  # Placement has yet to see that room.

        finder = WayFinder(step, self._heirs())
        lacking_room = min(max(len(blocked) - under_way, 0), wanted)
        for way in finder.ways(lacking_room, wanted - lacking_room):
            for task in way.victims:
                self._stop(task, words.DEFINITION, way.seat)
        if step.change.tasks or under_way or unproven or not step.outdated.keys() <= step.healthy:
            return
        fit, doing = finder.without_old_tasks(), f"roll out {service.target.definition}"
        if not fit.places().any():
            step.stall = f"unable to {doing}: {fit.blocker()}"
        elif blocked:
            step.stall = words.held_by_floor(service, doing, blocked[0].reason, len(step.healthy))
        else:
            step.stall = words.no_leeway(service, doing, len(step.healthy))

    # Moving

    def _move(self) -> Moves:
        step, service, members = self.step, self.step.service, self._members()
        if not members or len(members) > service.desired:
            return Moves()
        self._notice_new_attributes()
        waiting = [task for task in members if task.state is WAITING]
        if waiting and Fit(step.fleet, step.need).places().any():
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
        step.stall = step.stall or moves.unmet
        if moves.possible and step.may_launch:
            self._begin(moves)
        step.unfinished = any(move.cause != words.REBALANCING for move in moves.possible)
        return moves

    def _notice_new_attributes(self) -> None:
        step, service = self.step, self.step.service
        if service.relabels != step.fleet.relabels:
            stirred = service.rebalances and service.last_good is not None
            more = {Recheck.CONSTRAINTS, Recheck.DRIFT} if stirred else set()
            step.service = service.amend(
                relabels=step.fleet.relabels, recheck=service.recheck | more
            )

    def _begin(self, moves: Moves) -> None:
        step, service = self.step, self.step.service
        if service.ceiling > service.desired:
            for move in moves.possible[: max(min(step.headroom, step.allowance), 0)]:
                step.start(seat=move.destination, replaces=move.task.id, cause=move.cause)
            return
        for move in moves.possible:
            if step.spares([move.task], service.floor):
                self._stop(move.task, move.cause, move.destination)
        if not step.change.tasks and self._at_rest():
            first = moves.possible[0]
            doing = self._doing(first.task, first.cause, len(moves.possible))
            step.stall = step.stall or words.no_leeway(service, doing, len(step.healthy))

    def _drain_regardless(self, moves: Moves) -> None:
        """A task with nowhere to go stays. Only a drain takes the service down to its floor."""
        step, service = self.step, self.step.service
        stranded = moves.stranded
        if step.stall or service.failure:
            left = (*step.outdated.values(), *(step.current.values() if service.failure else ()))
            stranded = stranded + [
                (task, words.DRAIN)
                for task in left
                if task.instance and step.instances[task.instance].draining
            ]
        if not stranded or step.change.tasks or not self._at_rest():
            return
        for task, cause in dict(stranded).items():
            if cause == words.DRAIN and step.spares([task], service.floor):
                self._stop(task, cause)
        if not step.change.tasks and not step.stall and moves.stranded:
            (task, cause), blocker = stranded[0], Fit(step.fleet, step.need).blocker()
            doing = self._doing(task, cause, len(stranded))
            step.stall = (
                words.held_by_floor(service, doing, blocker, len(step.healthy))
                if cause == words.DRAIN
                else f"unable to {doing}: {blocker}. No task is stopped with nowhere to go"
            )

    def _at_rest(self) -> bool:
        """Whether nothing is under way whose end could change what is possible."""
        step = self.step
        placed = (task for task in step.current.values() if task.state is not WAITING)
        ending = step.stopping or self._bequests
        return not ending and all(task.id in step.healthy for task in placed)

    def _doing(self, task: Task, cause: str, count: int) -> str:
        if cause == words.DRAIN:
            return f"drain {self.step.instances[task.instance].hostname}"
        return f"move {words.tasks(count)} for {cause}"


def _is_being_placed(task: Task) -> bool:
    return task.state is WAITING and bool(task.seat or not task.blocker)
