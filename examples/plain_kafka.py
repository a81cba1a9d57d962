"""Deploys a service, follows its tasks and deletes it, with aiokafka and nothing of Moorage's.

Run it with Moorage up: eval "$(moorage env)"; python examples/plain_kafka.py
"""

import asyncio
import json
import logging
import os
import sys
import time
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.errors import KafkaConnectionError

# An issued credential's exports name its topics.
DEPLOYMENTS = os.environ.get("MOORAGE_DEPLOYMENTS_TOPIC", "moorage.deployments")
TASK_STATE = os.environ.get("MOORAGE_TASK_STATE_TOPIC", "moorage.task-state")
CLUSTER_EVENTS = os.environ.get("MOORAGE_CLUSTER_EVENTS_TOPIC", "moorage.cluster-events")

PLAIN = {
    "serviceName": "plain",
    "desiredCount": 2,
    "taskDefinition": {
        "family": "plain",
        "containerDefinitions": [
            {"name": "sleep", "cpu": 16, "memory": 16, "command": ["sleep", "86400"]}
        ],
    },
}


async def deploy(producer: Any, consumer: Any, spec: dict[str, Any]) -> None:
    now = int(time.time() * 1000)
    sent = await producer.send_and_wait(
        DEPLOYMENTS, json.dumps(spec).encode(), key=b"default/plain", timestamp_ms=now
    )
    position = f"{sent.partition}:{sent.offset}"
    if DEPLOYMENTS != "moorage.deployments":
        position = f"{DEPLOYMENTS}:{position}"
    versions: dict[str, int] = {}
    async for record in consumer:
        event = json.loads(record.value)
        kind, detail = event["detail-type"], event["detail"]
        if kind == "ECS Task State Change" and detail["group"] == "service:plain":
            if detail["version"] > versions.get(detail["taskArn"], -1):  # events can repeat
                versions[detail["taskArn"]] = detail["version"]
                task_id = detail["taskArn"].rpartition("/")[2]
                print(task_id[:8], detail["lastStatus"], detail["moorage"]["reason"])
        elif (
            kind == "Moorage Deployment Result"
            and detail["position"] == position
            and detail["recordTimestamp"] == now  # offsets start again if Kafka's data is lost
        ):
            print(f"{detail['result']}: {detail['reason']}")
            return


async def main() -> None:
    connection = {
        "bootstrap_servers": os.environ["MOORAGE_KAFKA_BOOTSTRAP"],
        "security_protocol": "SASL_PLAINTEXT",
        "sasl_mechanism": os.environ.get("MOORAGE_KAFKA_MECHANISM", "PLAIN"),
        "sasl_plain_username": os.environ["MOORAGE_KAFKA_USERNAME"],
        "sasl_plain_password": os.environ["MOORAGE_KAFKA_PASSWORD"],
    }
    async with (
        asyncio.timeout(120),
        AIOKafkaConsumer(TASK_STATE, CLUSTER_EVENTS, **connection) as consumer,
        AIOKafkaProducer(**connection) as producer,
    ):
        await consumer.seek_to_end()  # before publishing, so that no change is missed
        await deploy(producer, consumer, PLAIN)
        await deploy(producer, consumer, {"action": "delete", "serviceName": "plain"})


if __name__ == "__main__":
    if "MOORAGE_KAFKA_BOOTSTRAP" not in os.environ:
        sys.exit('MOORAGE_KAFKA_BOOTSTRAP is not set. Run: eval "$(moorage env)"')
    logging.basicConfig(level=logging.CRITICAL)
    try:
        asyncio.run(main())
    except KafkaConnectionError as error:
        sys.exit(f"{error}. Is Moorage up?")
