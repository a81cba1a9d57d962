"""The checks on releases and health. They know which images are bad, as the product does not."""

import json

from moorage_core.model.events import DeploymentChange
from moorage_core.model.lifecycle import RUNNING, STOPPING, Health, after
from moorage_core.model.strategy import Stage
from moorage_core.rollout.health import FAILED_CHECKS
from tests.simulator.ingress import CLOCK_SKEW_SECONDS

UNNOTICED_SECONDS = 20
"""For this long a deployment service that lags or is frozen may count a task that is gone."""


class ReleaseChecks:
    def __init__(self, run, revision_of):
        self._run, self._revision_of = run, revision_of
        self._lost = {}
        """Running tasks that ended without their service's doing, with the time."""

    def image_of(self, definition):
        return json.loads(self._revision_of(definition).text)["containerDefinitions"][0]["image"]

    def is_bad(self, definition):
        return self.image_of(definition) in self._run.users.bad_images

    def check(self, commit, before, cluster):
        for task in commit.tasks:
            known = before.tasks.get(task.id)
            if not known or known.state is not RUNNING or task.live:
                continue
            assert task.service or task.reason != FAILED_CHECKS, "a job was stopped for its health"
            if task.state is STOPPING and task.cause == "taskDefinition" and commit.services:
                self._check_floor(known, commit, cluster)
            else:
                self._lost[task.id] = task, commit.at
        for notice in commit.events:
            if isinstance(notice, DeploymentChange) and notice.state == "FAILED":
                self._run.counts["failed releases"] += 1
                failed = before.services[notice.service].spec.target.definition
                tripped = "circuit breaker" in notice.reason
                assert self.is_bad(failed) or not tripped, (
                    f"a platform fault tripped a breaker: {notice.reason}"
                )
        for service in commit.services:
            if (known := before.services.get(service.name)) and known.deployment.keeps_old_tasks:
                self._check_stages(known, service, commit, cluster)

    def _check_stages(self, known, service, commit, cluster):
        """No gate or bake is skipped, and traffic moves only between two full revisions."""
        was, now = known.deployment.staged, service.deployment.staged
        if now is None or service.deployment.id != known.deployment.id:
            return
        if (was.stage, was.step) != (now.stage, now.step):
            self._run.counts["stages"] += 1
            self._run.counts["staged releases baked"] += now.stage is Stage.CLEAN_UP
            assert commit.at >= after(was.bake_ends, -CLOCK_SKEW_SECONDS), "a bake was cut short"
            if was.pause and was.strategy == now.strategy:
                timed_out = commit.at >= after(was.pause.expires_at, -CLOCK_SKEW_SECONDS)
                assert timed_out, "a pause was cut short"
                assert was.pause.continues_on_timeout, "a pause was skipped"
        new = service.spec.target.template_hash
        if now.percent > was.percent:
            own = self._running_or_unnoticed(service, commit, cluster)
            ready = sum(task.template_hash == new for task in own)
            assert ready >= service.spec.desired, f"traffic moves to only {ready} new tasks"
        for task in commit.tasks if now.keeps_old_tasks else ():
            if (task.group, task.state, task.cause) == (service.group, STOPPING, "taskDefinition"):
                assert task.template_hash in service.deployment.withdrawn, "an old task stops early"

    def _running_or_unnoticed(self, service, commit, cluster):
        long_ago = after(commit.at, -UNNOTICED_SECONDS)
        running = [task for task in cluster.tasks_of(service.group) if task.state is RUNNING]
        unnoticed = [task for task, at in self._lost.values() if at > long_ago]
        return [task for task in running + unnoticed if task.group == service.group]

    def _check_floor(self, stopped, commit, cluster):
        """A bad release takes no service below its minimum of good tasks."""
        service = cluster.services[stopped.service]
        if not (self._run.stormy and self.is_bad(service.spec.target.definition)):
            return
        if self.is_bad(stopped.definition) or not service.is_last_good(stopped.template_hash):
            return
        host, long_ago = cluster.instances[stopped.instance], after(commit.at, -UNNOTICED_SECONDS)
        checks_pass = not stopped.health_checked or stopped.health is Health.HEALTHY
        if not (checks_pass and host.connected and stopped.started_at < long_ago):
            return
        own = self._running_or_unnoticed(service, commit, cluster)
        good = sum(not self.is_bad(task.definition) for task in own)
        assert good >= service.spec.floor, f"a bad release leaves {service.name} {good} good tasks"
