"""The checks on recovery: what was published stays true, and no healthy task is stopped for it."""

import json

from moorage_controller import kafka
from moorage_core.ecs.eventbridge import DEPLOYMENT_RESULT
from moorage_core.model.commit import decode_commit
from moorage_core.model.events import Answer


class FactChecks:
    def __init__(self):
        self.answers = {}
        """By each event's position and timestamp."""
        self._logged, self._lost_by_kafka = set(), set()
        """Events whose answer the commit log has, and those whose answer it has lost."""
        self._lost_by_both = set()
        """Nothing is left to tell that these were answered, so each may get one other answer."""
        self._revisions = {}
        self._ended = set()
        """Tasks that a service or an agent has ended, in any commit that was ever made."""
        self._moved = set()
        self._attempts = {}

    def saw_commit(self, commit, repairing):
        for task in commit.tasks:
            if task.live:
                if self._attempts.setdefault(task.attempt_id, task.instance) not in (
                    "",
                    task.instance,
                ):
                    self._moved.add(task.id)
                self._attempts[task.attempt_id] = self._attempts[task.attempt_id] or task.instance
            elif not repairing:
                self._ended.add(task.id)
            elif task.started_at:
                assert task.id in self._ended, f"a recovery stopped a running task: {task}"

    def saw_kafka_lost(self):
        self._lost_by_kafka |= self._logged
        self._logged = set()

    def saw_repair(self, services):
        owed = {(it.position, it.timestamp) for each in services for it in each.unanswered}
        self._lost_by_both |= owed & (self._lost_by_kafka - self._logged)

    def saw_stop(self, task_id):
        """Of a running container, by its agent's order."""
        # One whose placement was lost unpublished may have been started elsewhere meanwhile.
        known = task_id in self._ended or task_id in self._moved
        assert known, f"task {task_id} was stopped, and nothing had ended it"

    def saw_record(self, record):
        if record.topic == kafka.COMMIT_LOG:
            commit = decode_commit(record.value)
            answered = (each.request for each in commit.events if isinstance(each, Answer))
            self._logged |= {(each.position, each.timestamp) for each in answered}
            for revision in commit.revisions:
                first = self._revisions.setdefault(revision.name, revision.text)
                assert first == revision.text, f"{revision.name} has changed its meaning"
        elif record.topic == kafka.CLUSTER_EVENTS:
            sent = json.loads(record.value)
            detail = sent["detail"]
            if sent["detail-type"] == DEPLOYMENT_RESULT and not detail["position"].startswith(
                "api"
            ):
                event = detail["position"], detail["recordTimestamp"]
                first = self.answers.setdefault(event, detail["result"])
                if first != detail["result"]:
                    assert event in self._lost_by_both, f"{event} was {first}, and then {detail}"
                    self._lost_by_both.remove(event)
                    self.answers[event] = detail["result"]

    def check_revisions(self, stored):
        """`stored` reads revisions from the ledger."""
        for name, revision in stored(self._revisions).items():
            assert revision.text == self._revisions[name], f"{name} has changed its meaning"
