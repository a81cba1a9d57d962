"""What the api service keeps, in Redis and in memory, does not grow with what has come and gone."""

from redis.asyncio import Redis

from moorage_api.view import View
from tests.support.dashboard import logged_in
from tests.support.ecs import Ecs
from tests.support.plane import until
from tests.support.specs import definition


async def lifetimes(plane, pattern):
    """The time to live of each kind of key, in seconds. -1 means that it never expires."""
    async with Redis.from_url(plane.redis.url, decode_responses=True) as redis:
        keys = await redis.keys(pattern)
        return {(key.split(":")[2], round(await redis.ttl(key), -2) or -1) for key in keys}


async def test_tokens_logins_and_deleted_clusters_expire(plane, ecs):
    await plane.join()
    await ecs.register(definition("job"))
    await ecs.run_task(taskDefinition="job", clientToken="once")
    await logged_in(plane)
    await ecs.create_cluster(clusterName="preview", tags=[{"key": "branch", "value": "x"}])
    await ecs.delete_cluster(cluster="preview")

    assert await lifetimes(plane, "moorage:{the account}:*") == {
        ("token", 86_400),
        ("ticket", 900),
        ("session", 43_200),
        ("cluster", 86_400),
        ("requests", -1),  # Limited in length instead.
    }
    await ecs.create_cluster(clusterName="preview")
    assert await lifetimes(plane, "moorage:{the account}:cluster:*") == {("cluster", -1)}


async def test_the_view_forgets_tasks_that_have_stopped(plane, monkeypatch):
    views, resync = set(), View.resync
    monkeypatch.setattr(View, "resync", lambda view: views.add(view) or resync(view))
    await plane.up()
    await plane.up("api")
    await plane.join(trunking=True)
    ecs, [view] = Ecs(plane.endpoints), views
    await ecs.register(definition("job"))

    for number in range(3):
        started = await ecs.run_task(taskDefinition="job", count=3, startedBy=f"round-{number}")
        if number == 0:
            assert len((await ecs.list_tasks())["taskArns"]) == 3
        for task in started["tasks"]:
            await ecs.stop_task(task=task["taskArn"])
    await until(lambda: not view.cluster.tasks)

    assert len(view._changed) == len(view._filters_by_task) == 3, "only those of the last listing"
    await ecs.list_tasks()
    assert (view._changed, view._filters_by_task, view._indexes) == (set(), {}, {})
