"""Jaeger all-in-one, which takes spans in Zipkin's format and keeps them on disk."""

import json

from moorage_stack import software
from moorage_stack.ports import LOOPBACK
from moorage_stack.probes import HttpGet
from moorage_stack.program import Program, Tier
from moorage_stack.servers.base import Server

SPAN_TTL = "48h"

# These cannot be turned off, and would otherwise take fixed ports on every interface.
UNUSED_LISTENERS = [
    "collector.http-server.host-port",
    "http-server.host-port",
    "processor.jaeger-binary.server-host-port",
    "processor.jaeger-compact.server-host-port",
    "processor.zipkin-compact.server-host-port",
]

# Zipkin's format has no links between traces, so they travel as a tag.
UI_CONFIG = {
    "linkPatterns": [
        {"type": "tags", "key": "link", "url": "/trace/#{link}", "text": "Open the task's trace"}
    ]
}


class JaegerServer(Server):
    name = "jaeger"

    def _choose_endpoints(self) -> None:
        self._query = self._address("jaeger", usual=16686)
        self._zipkin = self._address("jaeger-zipkin", usual=9411)
        self._admin = self._address("jaeger-admin")
        # Jaeger's parts reach each other on these two.
        self._collector_grpc = self._address("jaeger-collector-grpc")
        self._query_grpc = self._address("jaeger-query-grpc")
        self.url = f"http://{self._query}"
        self.zipkin_endpoint = f"http://{self._zipkin}/api/v2/spans"

    def _address(self, name: str, usual: int = 0) -> str:
        return f"{LOOPBACK}:{self._ports.claim(name, usual)}"

    def prepare(self) -> Program:
        (self.directory / "ui.json").write_text(json.dumps(UI_CONFIG))
        options = dict.fromkeys(UNUSED_LISTENERS, f"{LOOPBACK}:0") | {
            "query.http-server.host-port": self._query,
            "collector.zipkin.host-port": self._zipkin,
            "collector.grpc-server.host-port": self._collector_grpc,
            "query.grpc-server.host-port": self._query_grpc,
            "admin.http.host-port": self._admin,
            # A full queue drops spans, and a large deployment sends them in one burst.
            "collector.queue-size": "100000",
            "badger.ephemeral": "false",
            "badger.directory-key": "keys",
            "badger.directory-value": "values",
            "badger.span-store-ttl": SPAN_TTL,
            "query.ui-config": "ui.json",
            "log-level": "warn",
        }
        return Program(
            name=self.name,
            tier=Tier.SERVER,
            argv=[str(software.jaeger()), *(f"--{key}={value}" for key, value in options.items())],
            # JAEGER_DISABLED keeps Jaeger from tracing itself.
            environment={"SPAN_STORAGE_TYPE": "badger", "JAEGER_DISABLED": "true"},
            directory=str(self.directory),
            log=str(self.log),
            probe=HttpGet(self._admin),
            niceness=10,
        )
