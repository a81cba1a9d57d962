"""Real Redis, Kafka and Jaeger, each in a directory of its own, on loopback, with credentials.

    with RedisServer(tmp / "redis") as redis, KafkaServer(tmp / "kafka") as kafka:
        redis.url                                        # with the password
        kafka.bootstrap, kafka.username, kafka.password  # SASL PLAIN; create topics yourself
        kafka.kill()                                     # or stop(), which is orderly
        kafka.start()                                    # the same port, password and data

    with JaegerServer(tmp / "jaeger") as jaeger:
        jaeger.url, jaeger.zipkin_endpoint

Entering fetches the server if need be, starts it on free ports and returns once it answers.
`moorage up` takes only each server's `prepare()`, and leaves the running to the supervisor.
"""

from moorage_stack.servers.base import Server
from moorage_stack.servers.jaeger import JaegerServer
from moorage_stack.servers.kafka import KafkaServer
from moorage_stack.servers.redis import RedisServer

__all__ = ["JaegerServer", "KafkaServer", "RedisServer", "Server"]
