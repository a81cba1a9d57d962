"""No view counts a task as fine while its host is silent, or while it fails its health check."""

import json

import pytest

from moorage import Client
from moorage_api.dashboard import instances, services, tasks
from moorage_api.dashboard.query import Query
from moorage_cli.commands.drain import drain_instances
from moorage_cli.commands.explain import show
from moorage_cli.commands.instances import print_instances
from moorage_cli.commands.services import print_services
from moorage_cli.commands.status import cluster_rows
from moorage_cli.commands.tasks import print_tasks
from moorage_core.ecs.summaries import describe_progress
from moorage_core.explain import Situation
from moorage_core.model.commit import Change
from moorage_core.model.lifecycle import WAITING, Health, after
from moorage_core.model.task import ContainerStatus
from tests.support.leases import set_gateway_lease
from tests.support.specs import service

ENGINE = "the container engine does not answer"
NO_DISK = "no space left on device"
SILENCES = [
    pytest.param({"gateway": ""}, "the agent on b is disconnected", id="disconnected"),
    pytest.param({"impairment": ENGINE}, f"b is impaired: {ENGINE}", id="impaired"),
]


class Views:
    """What the commands print, from the world's ledger."""

    def __init__(self, world, capsys):
        self._world, self._capsys = world, capsys

    async def _printed(self, command, as_json=False):
        await command
        printed = self._capsys.readouterr().out
        return json.loads(printed) if as_json else printed

    def services(self, as_json=False):
        return self._printed(print_services(self._world.name, as_json), as_json)

    def tasks(self, as_json=False):
        return self._printed(print_tasks(self._world.name, None, False, as_json), as_json)

    def instances(self, as_json=False):
        return self._printed(print_instances(self._world.name, False, as_json), as_json)

    def undo_drain(self, host):
        return self._printed(drain_instances([host], self._world.name, True, None, False))

    async def explain(self, name):
        found = await Client().explain(name)
        show(found)
        return found, self._capsys.readouterr().out


@pytest.fixture
async def views(world, api, capsys):
    """A steady service has a healthy task on each of three hosts, and a gateway is running."""
    await world.ledger.create_if_missing()
    await set_gateway_lease(world.ledger, 3600)
    for name in "abc":
        await world.join(name, name)
    assert await world.deploy(service("web", 3)) == "completed"
    for host in "abc":
        await report_health(world, host, Health.HEALTHY)
    return Views(world, capsys)


def task_on(world, host):
    [task] = world.cluster.tasks_on(host)
    return task


async def report_health(world, host, health):
    containers = (ContainerStatus("app", "RUNNING", health=health),)
    task = task_on(world, host).revise(health=health, health_checked=True, containers=containers)
    await world.commit(Change(tasks=[task]))


def line_with(text, printed):
    [line] = [each for each in printed.splitlines() if text in each]
    return line


@pytest.mark.parametrize(("silence", "reason"), SILENCES)
async def test_the_listings_show_a_silent_hosts_task_as_unknown(world, views, silence, reason):
    before = await views.services(True), await views.tasks(True)
    assert "3/3      steady" in await views.services()
    await world.amend("b", **silence)
    task = task_on(world, "b")

    assert f"2/3      1 unknown ({reason})" in await views.services()
    row = line_with(task.id[:8], await views.tasks())
    assert "UNKNOWN" in row
    assert f"{reason}; last seen RUNNING" in row
    assert "healthy" not in row
    assert line_with("1 unknown", await views.instances()).startswith("b ")

    [web] = await views.services(True)
    assert (web["runningCount"], web["deployments"][0]["runningCount"]) == (2, 2)
    assert (web["moorage"]["steady"], web["moorage"]["unknownCount"]) == (False, 1)
    [shape] = [each for each in await views.tasks(True) if each["healthStatus"] != "HEALTHY"]
    assert shape["taskArn"].endswith(task.id)
    assert (shape["healthStatus"], shape["containers"][0]["healthStatus"]) == ("UNKNOWN",) * 2
    assert (shape["connectivity"], shape["moorage"]["unknown"]) == ("DISCONNECTED", reason)
    health = [each["healthStatus"]["overallStatus"] for each in await views.instances(True)]
    assert health == ["OK", "IMPAIRED", "OK"]

    await world.amend("b", gateway="gateway-1", impairment="")
    assert (await views.services(True), await views.tasks(True)) == before


@pytest.mark.parametrize(("silence", "reason"), SILENCES)
async def test_explain_and_the_dashboard_show_it_too(world, views, silence, reason):
    await world.amend("b", **silence)

    found, printed = await views.explain("web")
    assert found.state == "UNKNOWN"
    assert "STEADY" not in printed
    assert "2 of 3 tasks running, 1 unknown" in found.cause
    found, printed = await views.explain(task_on(world, "b").id)
    assert found.unknown == reason
    assert "is in an unknown state" in printed

    situation = Situation(world.cluster, world.now)
    row = services.row(world.service(), situation)
    assert row["status"] == "state unknown"
    assert (row["tasks"]["running"], row["tasks"]["unknown"]) == (2, 1)
    listing = tasks.listing(world.tasks(), [], situation, Query())
    assert [each["unknown"] for each in listing["tasks"]["rows"]] == [reason, None, None]
    assert listing["states"]["RUNNING"] == 2


@pytest.mark.parametrize(("silence", "reason"), SILENCES)
async def test_status_and_a_deployments_progress_show_it_too(world, views, api, silence, reason):
    assert await cluster_rows(api) == []
    await world.amend("b", **silence)

    [row] = await cluster_rows(api)
    assert row.problem == f"the state of 1 task is unknown: {reason}"
    progress = describe_progress(world.service(), world.tasks(), world.cluster.instances)
    assert progress == "2 of 3 running, 1 unknown"


async def test_with_no_gateway_running_every_task_is_unknown(world, views):
    await set_gateway_lease(world.ledger, -60)

    assert "0/3      3 unknown" in await views.services()
    assert {each["healthStatus"] for each in await views.tasks(True)} == {"UNKNOWN"}
    assert not any(each["agentConnected"] for each in await views.instances(True))
    found, _ = await views.explain("web")
    assert (found.state, found.code) == ("UNKNOWN", "DOWN:AGENT_GATEWAY")


async def test_an_unhealthy_task_does_not_count_as_fine(world, views):
    await report_health(world, "b", Health.UNHEALTHY)

    assert "3/3      1 unhealthy" in await views.services()
    [web] = await views.services(True)
    assert (web["moorage"]["steady"], web["moorage"]["unhealthyCount"]) == (False, 1)
    found, _ = await views.explain("web")
    assert (found.state, found.code) == ("UNHEALTHY", "UNHEALTHY")
    row = services.row(world.service(), Situation(world.cluster, world.now))
    assert (row["status"], row["tasks"]["running"]) == ("unhealthy", 2)


async def test_a_quarantine_shows_its_reason_and_undoing_a_drain_lifts_it(world, views):
    until = after(world.now, 300)
    for host in "abc":
        await world.amend(host, faults=8, quarantined_until=until, quarantine_reason=NO_DISK)
    assert await world.deploy(service("new", 1)) == "blocked"
    said = f"quarantined: {NO_DISK}"

    assert (await views.instances()).count(said) == 3
    assert {each["statusReason"] for each in await views.instances(True)} == {said}
    assert instances.row(world.cluster, world.cluster.instances["b"])["faults"] == [said]
    _, printed = await views.explain(world.tasks("new", WAITING)[0].id)
    assert said in printed
    assert "moorage drain --undo" in printed

    assert await views.undo_drain("b") == "b (b) is active\n"
    await world.reload()
    await world.settle()
    assert world.layout("new") == {"b": 1}
    assert world.cluster.instances["b"].faults == 0
    assert (await views.instances()).count(said) == 2


async def test_undoing_a_drain_says_when_the_instance_stays_closed(world, views):
    await world.amend("b", impairment=ENGINE)

    assert f"takes no tasks: it is impaired: {ENGINE}" in await views.undo_drain("b")
