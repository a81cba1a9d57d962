from moorage_bus import kafka
from tests.support.plane import until
from tests.support.specs import service
from tests.support.topics import configured

TINY = {"max.message.bytes": "100"}


async def test_the_relay_outlives_kafkas_refusal_of_events_and_then_tells_all(plane, caplog):
    await plane.up()
    await plane.join()
    async with configured(plane.endpoints, kafka.TASK_STATE, TINY):
        position = await plane.publish(service("web", 2))
        await until(lambda: "MessageSizeTooLarge" in caplog.text)
    assert (await plane.answer(position))["result"] == "completed"
    await until(lambda: len(plane.tasks("RUNNING")) == 2)


async def test_a_commit_that_is_too_large_for_the_broker_only_delays_the_services(plane, caplog):
    await plane.up(sweep_interval=0.2)
    await plane.join()
    async with configured(plane.endpoints, kafka.TRANSITIONS, TINY):
        await plane.complete(service("web", 2))
    assert "too large for Kafka" in caplog.text
