"""The step of a REPLICA service: scaling, rolling out, moving and draining.

Nothing is remembered between steps but the tasks, so a newer event takes over from any point.
Replacements start first. The service dips below its count only when they cannot, never below its
floor, and then keeps the room that it frees.
"""

from moorage_core.lifecycle import WAITING
from moorage_core.task import Task
from moorage_deployment import relocation, rollout, scaling, standby
from moorage_deployment.moves import Moves
from moorage_deployment.replica_step import ReplicaStep


def tend_replicas(step: ReplicaStep) -> list[Task]:
    """Returns the tasks that are known to be staying."""
    step.bequests = [task for task in step.stopped if task.heir_seat]
    relocation.stop_unstarted_on_draining(step)
    relocation.finish_moves(step)
    scaling.scale_in(step)
    rollout.stop_replaced(step)
    standby.keep_up(step, scaling.hand_over_seats(step))
    scaling.scale_out(step)
    if step.change.tasks or any(map(_is_being_placed, step.current.values())):
        return []
    if step.outdated:
        rollout.make_way(step)
    moves = Moves() if step.change.tasks else relocation.move_misplaced(step)
    relocation.drain_regardless(step, moves)
    if moves.possible or step.unfinished or step.successors():
        return []
    stranded = {task.id for task, _ in moves.stranded}
    return [task for task in step.current.values() if task.id not in stranded]


def _is_being_placed(task: Task) -> bool:
    return task.state is WAITING and bool(task.seat or not task.blocker)
