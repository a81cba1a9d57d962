"""How far back a partitioned log reaches, which decides whether a restore reports a gap."""

from types import SimpleNamespace

import pytest
from aiokafka import TopicPartition

from moorage_controller import kafka, published_commits
from moorage_core.model.partitions import partition_of

DAY = 86_400_000
NOW = 1000 * DAY
RESTORED_AT = NOW - DAY // 2
OTHER = next(name for name in ("east", "west", "north") if partition_of(name, 4))


class Log:
    """By cluster: its partition's first offset, and the age in days of that record, if any."""

    def __init__(self, clusters):
        self._partitions = {partition_of(name, 4): it for name, it in clusters.items()}

    async def beginning_offsets(self, partitions):
        return {each: self._partitions.get(each.partition, (0, None))[0] for each in partitions}

    async def offsets_for_times(self, partitions):
        ages = {each: self._partitions.get(each.partition, (0, None))[1] for each in partitions}
        return {at: age and SimpleNamespace(timestamp=NOW - age * DAY) for at, age in ages.items()}


@pytest.mark.parametrize(
    ("default", "other", "backup_age", "with_earlier_commits", "reaches"),
    [
        pytest.param((0, 9), (0, 1), 5, [], True, id="a partition was first used later"),
        pytest.param((0, 3), (0, 1), 5, [], False, id="the topic is younger than the backup"),
        pytest.param((7, 3), (0, 1), 5, ["default"], True, id="a kept commit was published late"),
        pytest.param((7, 40), (7, 36), 38, ["default"], False, id="another partition was cut"),
        pytest.param((7, 40), (7, None), 38, [], False, id="one has expired since the backup"),
        pytest.param((7, 40), (7, None), 38, ["default"], False, id="a kept commit hides nothing"),
        pytest.param((7, 40), (7, None), 5, [], True, id="one had expired before the backup"),
        pytest.param((0, 0.1), (0, None), 5, ["default"], False, id="lost, and an outbox resent"),
        pytest.param((7, 0.1), (0, 40), 5, ["default"], False, id="expired, and an outbox resent"),
    ],
)
async def test_every_partition_must_reach_back_to_the_backup(
    monkeypatch, default, other, backup_age, with_earlier_commits, reaches
):
    async def partitions_of(_, topic):
        return [TopicPartition(topic, number) for number in range(4)]

    monkeypatch.setattr(kafka, "partitions_of", partitions_of)
    log = Log({"default": default, OTHER: other})
    extent = await published_commits.extent(log, kafka.COMMIT_LOG, NOW)
    assert extent.reaches(NOW - backup_age * DAY, RESTORED_AT, with_earlier_commits) is reaches
