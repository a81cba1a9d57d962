"""A release that must stop its task first, on a real engine and under a real control plane."""

import json

from tests.host.commands import printed
from tests.host.registry import layer
from tests.host.rig import IDLE, RealHost, shell
from tests.support.plane import until


async def test_a_wrong_password_stops_no_task(plane, engine, registry, tmp_path):
    await plane.up()
    await plane.up("api")
    at = plane.endpoints
    digests = [registry.push(f"first/web:{tag}", layer({"tag": tag})) for tag in "12"]

    async def store(login):
        (file := tmp_path / "login").write_text(login)
        await printed(plane, "secret", "set", "pull-first-login", "--file", file)

    def daemon(tag):
        login = {"credentialsParameter": "pull-first-login"}
        app = shell(IDLE, image=registry.image(f"first/web:{tag}"), repositoryCredentials=login)
        definition = {"family": "web", "networkMode": "host", "containerDefinitions": [app]}
        fields = {"schedulingStrategy": "DAEMON", "minHealthyTime": "1s"}
        return {"serviceName": "web", "taskDefinition": definition} | fields

    def running():
        return [task["containers"][0]["imageDigest"] for task in plane.tasks("RUNNING")]

    host = RealHost(tmp_path / "agent", at.gateway_url, at.join_token, "docker", engine)
    await host.pull_as_by_default().start()
    try:
        await store(registry.secret)
        await plane.complete(daemon(1))
        await store(json.dumps({"username": registry.username, "password": "wrong"}))

        await plane.publish(daemon(2))
        await plane.until_ledger(
            lambda cluster: "refused the login" in cluster.services["web"].status.blocker
        )
        assert (running(), plane.tasks("STOPPED")) == (digests[:1], [])

        await store(registry.secret)
        await plane.complete(daemon(2))
        await until(lambda: running() == digests[1:])
    finally:
        await host.close()
