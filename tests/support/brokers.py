"""A real Kafka of three nodes, each a broker and a controller, with Kafka's own timeouts."""

import contextlib
import subprocess
from concurrent.futures import ThreadPoolExecutor

from moorage_stack import software
from moorage_stack.probes import KafkaMetadata
from moorage_stack.program import Program, Tier
from moorage_stack.servers.base import Server
from moorage_stack.servers.kafka import JVM_OPTIONS, LOGGING

CONFIGURATION = """\
process.roles=broker,controller
node.id={number}
log.dirs=data
controller.quorum.voters={voters}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}
auto.create.topics.enable=false
log.cleaner.dedupe.buffer.size=16777216
offsets.topic.num.partitions=1
group.initial.rebalance.delay.ms=0
"""


class Broker(Server):
    name = "kafka"

    def __init__(self, directory, number, peers):
        self.number, self._peers = number, peers
        super().__init__(directory / str(number))

    def _choose_endpoints(self):
        self.port, self.controller_port = map(self._ports.claim, ("broker", "controller"))
        self.address = f"127.0.0.1:{self.port}"

    def prepare(self):
        voters = ",".join(f"{each.number}@127.0.0.1:{each.controller_port}" for each in self._peers)
        settings = CONFIGURATION.format(voters=voters, **vars(self))
        (self.directory / "server.properties").write_text(settings)
        (self.directory / "log4j2.properties").write_text(LOGGING)
        java = [str(software.java()), *JVM_OPTIONS, "-cp", f"{software.kafka()}/*"]
        if not (self.directory / "data").exists():
            tool = ["kafka.tools.StorageTool", "format", "-t", "TW9vcmFnZS1jbHVzdGVyMQ"]
            formatting = [*java, *tool, "-c", "server.properties"]
            subprocess.run(formatting, cwd=self.directory, check=True, capture_output=True)
        return Program(
            name=self.name,
            tier=Tier.SERVER,
            argv=[*java, "kafka.Kafka", "server.properties"],
            directory=str(self.directory),
            log=str(self.log),
            probe=KafkaMetadata(self.address, "", ""),
        )


class Brokers:
    username = password = ""

    def __init__(self, directory):
        self.brokers = []
        self.brokers += [Broker(directory, number, self.brokers) for number in range(3)]
        self.bootstrap = ",".join(each.address for each in self.brokers)

    def __enter__(self):
        with contextlib.ExitStack() as stack, ThreadPoolExecutor() as pool:
            for broker in self.brokers:
                stack.push(broker)
                stack.callback(broker.kill)  # The last would wait for a quorum to let it go.
            list(pool.map(Broker.start, self.brokers))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()
