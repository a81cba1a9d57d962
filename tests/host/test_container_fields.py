"""Each field of a container, as it is seen from inside, under dockerd and under Podman."""

import asyncio
import json
import re
import socket
import tempfile
from pathlib import Path

import pytest
import pytest_asyncio
from msgspec.structs import replace

from moorage_core.model.agent_protocol import Hello, Orders
from moorage_core.model.container_secrets import ContainerSecrets
from moorage_core.model.lifecycle import RUNNING, STOPPED, Fault, StopCode
from tests.host.dockerd import Dockerd
from tests.host.rig import IMAGE, V2, RealHost, output, run, shell
from tests.support.scripted_gateway import (
    PATIENCE,
    TOKEN,
    ScriptedGateway,
    assignment,
    container,
    eventually,
)

pytestmark = pytest.mark.asyncio(loop_scope="module")
CHOWN, NET_ADMIN, SYS_ADMIN = 1 << 0, 1 << 12, 1 << 21
CAPABILITIES = "awk '/CapBnd/ {print $2}' /proc/self/status"


class Site:
    def __init__(self, gateway, engine):
        self.gateway, self.engine = gateway, engine
        self.is_podman = b"Podman" in engine.call("GET", "/version")

    async def run(self, *containers, order=None, **fields):
        order = replace(assignment(*containers, **fields), **order or {})
        await self.gateway.send(Orders(assign=(order,)))
        return order

    async def answers(self, order, name="app"):
        """What a container that `asks` has printed, by question."""
        report = await eventually(lambda: self.settled(order))
        assert report.state is RUNNING, report.reason
        text = await output(self.gateway, order, name, until="\nend")
        pairs = (line.partition("=") for line in text.splitlines() if "=" in line)
        return {question: answer.strip() for question, _, answer in pairs}

    async def inspect(self, order, position=0):
        status = (await self.gateway.reaches(order, RUNNING)).containers[position]
        return json.loads(self.engine.call("GET", f"/containers/{status.runtime_id}/json"))

    def settled(self, order):
        reports = self.gateway.reports(order)
        return next((each for each in reports if each.state in (RUNNING, STOPPED)), None)


def asks(name="app", first="true", **fields):
    """A container that prints the output of each command in `questions`, and then idles."""
    questions = fields.pop("questions", {}).items()
    lines = (f'echo {key}=$( ({command}) 2>&1 | tr "\\n" " ")' for key, command in questions)
    return shell(f"{first}; {'; '.join([*lines, 'echo end'])}; exec sleep 600", name, **fields)


def mount_of(path):
    return f"grep ' {path} ' /proc/mounts"


def namespace(kind):
    return f"readlink /proc/self/ns/{kind}"


@pytest.fixture(scope="module", params=["dockerd", pytest.param("podman", marks=pytest.mark.soak)])
def either_engine(request):
    if request.param == "podman":
        yield request.getfixturevalue("engine")
    else:
        # The path of a socket is limited in length.
        with tempfile.TemporaryDirectory(prefix="moorage") as directory:
            dockerd = Dockerd(Path(directory), bridge="", bip="172.31.250.1/24").start()
            try:
                yield dockerd.import_image()
            finally:
                dockerd.remove()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(either_engine, tmp_path_factory):
    """One agent for all the tests of an engine."""
    async with ScriptedGateway() as gateway:
        gateway.forgets = True
        directory = tmp_path_factory.mktemp("fields") / "agent"
        host = RealHost(directory, gateway.url, TOKEN, "docker", either_engine)
        try:
            await host.start("--memory", "4096")
            yield Site(gateway, either_engine)
        finally:
            await host.close()


async def test_a_hardened_container_is_hardened(site):
    questions = {
        "root": "touch /file",
        "capabilities": CAPABILITIES,
        "privileges": "grep NoNewPrivs /proc/self/status",
        "tmpfs": f"touch /scratch/file && {mount_of('/scratch')}",
        "interfaces": "ls /sys/class/net",
    }
    linux = {
        "capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN"]},
        "tmpfs": [{"containerPath": "/scratch", "size": 3, "mountOptions": ["noexec", "mode=777"]}],
    }
    hardened = asks(
        questions=questions,
        readonlyRootFilesystem=True,
        dockerSecurityOptions=["no-new-privileges"],
        linuxParameters=linux,
        disableNetworking=True,
        portMappings=[{"containerPort": 80}],
    )
    order = await site.run(hardened, asks("plain", questions=questions))
    seen, plain = await site.answers(order), await site.answers(order, "plain")
    assert ("Read-only file system" in seen["root"], plain["root"]) == (True, "")
    assert int(seen["capabilities"], 16) == NET_ADMIN
    assert int(plain["capabilities"], 16) & (CHOWN | NET_ADMIN) == CHOWN
    assert (seen["privileges"], plain["privileges"]) == ("NoNewPrivs: 1", "NoNewPrivs: 0")
    assert {"noexec", "size=3072k", "mode=777"} <= set(re.split("[ ,]", seen["tmpfs"]))
    assert ("eth0" in seen["interfaces"], "eth0" in plain["interfaces"]) == (False, True)


async def test_a_container_gets_the_kernel_features_that_it_asks_for(site):
    swap_file = "memory.swap.max" if V2 else "memory/memory.memsw.limit_in_bytes"
    questions = {
        "device": "head -c 3 /dev/nothing | wc -c",
        "first": "cat /proc/1/comm",
        "shm": mount_of("/dev/shm"),
        "controls": "cat /proc/sys/net/core/somaxconn /proc/sys/kernel/msgmax",
        "swap": f"cat /sys/fs/cgroup/{swap_file}",
        "swappiness": "cat /sys/fs/cgroup/memory/memory.swappiness",
        "seccomp": "grep Seccomp: /proc/self/status",
    }
    linux = {
        "devices": [{"hostPath": "/dev/zero", "containerPath": "/dev/nothing"}],
        "initProcessEnabled": True,
        "sharedMemorySize": 7,
        "maxSwap": 16,
        "swappiness": 11,
    }
    controls = {"net.core.somaxconn": "777", "kernel.msgmax": "4321"}
    app = asks(
        questions=questions,
        linuxParameters=linux,
        systemControls=[{"namespace": key, "value": value} for key, value in controls.items()],
        dockerSecurityOptions=["seccomp:unconfined"],
    )
    seen = await site.answers(await site.run(app))
    assert (seen["device"], seen["controls"], seen["seccomp"]) == ("3", "777 4321", "Seccomp: 0")
    assert "init" in seen["first"]
    assert "size=7168k" in seen["shm"]
    assert int(seen["swap"]) // 2**20 == (16 if V2 else 32 + 16)
    assert V2 or seen["swappiness"] == "11"


async def test_a_privileged_container_has_all_that_the_machine_can_give(site):
    app = asks(questions={"capabilities": CAPABILITIES}, privileged=True)
    order = await site.run(app, networkMode="none")
    machines = int(run("sh", "-c", CAPABILITIES), 16)
    # Older Dockers ask for every capability, even where the machine is itself confined.
    report = await eventually(lambda: site.settled(order))
    if report.state is STOPPED and machines & (machines + 1) and not site.is_podman:
        assert (report.fault, "apply caps" in report.reason) == (Fault.USER, True), report.reason
    else:
        assert int((await site.answers(order))["capabilities"], 16) & SYS_ADMIN


@pytest.mark.parametrize("mode", ["bridge", "host"])
async def test_names_and_name_servers_are_as_stated(site, mode):
    questions = {
        "name": "hostname",
        "resolver": "cat /etc/resolv.conf",
        "extra": "ping -c 1 -W 1 elsewhere.test",
    }
    app = asks(
        questions=questions,
        hostname="shop-1",
        dnsServers=["127.0.0.77"],
        dnsSearchDomains=["shop.test"],
        extraHosts=[{"hostname": "elsewhere.test", "ipAddress": "127.0.0.9"}],
        linuxParameters={"capabilities": {"add": ["NET_RAW"]}},
    )
    seen = await site.answers(await site.run(app, networkMode=mode))
    assert seen["name"] == "shop-1"
    assert "nameserver 127.0.0.77" in seen["resolver"]
    assert "search shop.test" in seen["resolver"]
    assert "(127.0.0.9)" in seen["extra"]


async def test_a_container_reaches_its_links_and_has_the_volumes_of_others(site):
    mounts = [{"sourceVolume": "data", "containerPath": "/data"}]
    database = shell(
        "echo kept >/data/file; exec nc -ll -p 5432 -e echo hello",
        "db",
        mountPoints=mounts,
        secrets=[{"name": "KEY", "valueFrom": "key"}],
        dockerLabels={"moorage.secret-files": "KEY"},
    )
    questions = {
        "link": "until nc store 5432 </dev/null 2>/dev/null; do sleep 0.05; done",
        "read": "touch /too/file && cat /data/file",
        "write": "touch /data/file",
        "secrets": "ls /run/secrets",
    }
    elsewhere = [{"sourceVolume": "data", "containerPath": "/too"}]
    never_runs = container(
        "idle", image=IMAGE, command=["absent"], essential=False, mountPoints=elsewhere
    )
    sources = [{"sourceContainer": "db", "readOnly": True}, {"sourceContainer": "idle"}]
    app = asks(questions=questions, links=["db:store"], volumesFrom=sources)
    secrets = {"db": ContainerSecrets(files={"KEY": b"hidden"})}
    order = await site.run(
        app, database, never_runs, volumes=[{"name": "data"}], order={"secrets": secrets}
    )
    seen = await site.answers(order)
    assert (seen["link"], seen["read"], seen["secrets"]) == ("hello", "kept", "")
    assert "Read-only file system" in seen["write"]


async def test_namespaces_are_shared_with_the_task_or_with_the_host(site):
    questions = {"pid": namespace("pid"), "ipc": namespace("ipc"), "shm": mount_of("/dev/shm")}
    controls = {"net.core.somaxconn": "555", "kernel.msgmax": "4321"}
    first = asks(
        questions=questions
        | {"controls": "cat /proc/sys/net/core/somaxconn /proc/sys/kernel/msgmax"},
        systemControls=[{"namespace": key, "value": value} for key, value in controls.items()],
        linuxParameters={"sharedMemorySize": 9},
    )
    second = asks("second", questions=questions)
    task = await site.run(first, second, pidMode="task", ipcMode="task", networkMode="awsvpc")
    host = await site.run(second, pidMode="host", ipcMode="host", networkMode="none")
    none = await site.run(second, ipcMode="none", networkMode="none")

    seen = await site.answers(task)
    assert seen.pop("controls") == "555 4321"
    assert seen == await site.answers(task, "second")
    assert "size=9216k" in seen["shm"]
    on_host, apart = await site.answers(host, "second"), await site.answers(none, "second")
    for kind in ("pid", "ipc"):
        assert on_host[kind] == str(await asyncio.to_thread(Path(f"/proc/self/ns/{kind}").readlink))
        assert len({seen[kind], on_host[kind], apart[kind]}) == 3
    assert apart["shm"] == ""


async def test_a_container_shows_its_service_and_keeps_its_images_port(site):
    site.engine.import_image(image := "localhost/with-port:1", "ENV PORT=3000")
    questions = {"ports": "echo $PORT $MOORAGE_PORT_80"}
    mapped = {"questions": questions, "portMappings": [{"containerPort": 80}]}
    stated = {"team": "a=b, c", "moorage.instance": "another", "com.amazonaws.ecs.cluster": "x"}
    app = asks(
        first="test -t 1 && echo terminal=yes; timeout 0.2 cat; echo input=$?",
        image=image,
        dockerLabels=stated,
        interactive=True,
        pseudoTerminal=True,
        **mapped,
    )
    names = {"cluster": "prod", "group": "service:web", "revision": "f:7"}
    order = await site.run(app, asks("plain", **mapped), order=names)
    seen = await site.answers(order)
    assert (seen["ports"], seen["terminal"]) == ("3000 80", "yes")
    assert seen["input"] != "0", "its standard input was at its end"
    assert (await site.answers(order, "plain"))["ports"] == "80 80"

    found = await site.inspect(order)
    assert found["Name"] == f"/moorage-web-app-{order.task}-1"
    expected = {
        "team": "a=b, c",
        "com.amazonaws.ecs.cluster": "prod",
        "com.amazonaws.ecs.container-name": "app",
        "com.amazonaws.ecs.task-arn": f"arn:aws:ecs:us-east-1:000000000000:task/prod/{order.task}",
        "com.amazonaws.ecs.task-definition-family": "f",
        "com.amazonaws.ecs.task-definition-version": "7",
    }
    assert expected.items() <= found["Config"]["Labels"].items()
    assert found["Config"]["Labels"]["moorage.instance"] != "another"


def logs_to(driver, options=None, **fields):
    return {"logConfiguration": {"logDriver": driver, "options": options or {}, **fields}}


async def test_output_goes_to_the_stated_log_driver(site):
    limit = {"max-size": "2m"}
    aws = asks(**logs_to("awslogs", {"awslogs-group": "shop"}), questions={"said": "echo 1"})
    file = asks("file", **logs_to("json-file", limit), questions={"said": "echo 2"})
    order = await site.run(aws, file, networkMode="none")
    assert [await site.answers(order, each) for each in ("app", "file")] == [
        {"said": "1"},
        {"said": "2"},
    ]
    if not site.is_podman:  # Its description of a container leaves the options out.
        assert (await site.inspect(order, 1))["HostConfig"]["LogConfig"]["Config"] == limit

    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.settimeout(PATIENCE)
        address = f"udp://127.0.0.1:{server.getsockname()[1]}"
        from_store = [{"name": "syslog-address", "valueFrom": "address"}]
        app = asks(**logs_to("syslog", {"tag": "shop"}, secretOptions=from_store))
        secrets = {"app": ContainerSecrets(log_options={"syslog-address": address})}
        order = await site.run(app, networkMode="none", order={"secrets": secrets})
        if site.is_podman:
            stopped = await site.gateway.reaches(order, STOPPED)
            assert (stopped.fault, "log driver" in stopped.reason) == (Fault.USER, True), stopped
        else:
            assert re.search(rb"shop\[\d+\]: end", await asyncio.to_thread(server.recv, 1000))
            assert "to the syslog log driver" in await output(site.gateway, order)
    (hello,) = site.gateway.said(Hello)
    assert ("log-driver.syslog" in hello.capabilities) is not site.is_podman


async def test_a_value_that_the_engine_refuses_is_the_users_fault(site, tmp_path):
    def control(name, value):
        return {"systemControls": [{"namespace": name, "value": value}]}

    def tmpfs(path, *options):
        mount = {"containerPath": path, "size": 1, "mountOptions": options}
        return {"linuxParameters": {"tmpfs": [mount]}}

    from_store = [{"name": "syslog-address", "valueFrom": "address"}]
    mistakes = [
        control("net.cgroup.iptables", "1"),
        control("net.core.somaxconn", "no space left on device"),
        {"linuxParameters": {"devices": [{"hostPath": "/dev/cgroup-seccomp"}]}},
        {"linuxParameters": {"devices": [{"hostPath": str(tmp_path / "file")}]}},
        tmpfs("/selinux", "mode=cgroup"),
        {"hostname": "cgroup." * 30 + "test"},
        logs_to("json-file", {"max-size": "cgroup"}),
        logs_to("json-file", {"path": str(tmp_path / "written")}),
        logs_to("syslog", secretOptions=from_store),
    ]
    (tmp_path / "file").touch()
    secrets = {"app": ContainerSecrets(log_options={"syslog-address": "tcp://127.0.0.1:1"})}
    orders = [
        await site.run(
            shell("true", **each),
            order={"secrets": secrets} if "secretOptions" in str(each) else None,
        )
        for each in mistakes
    ]
    for order, mistake in zip(orders, mistakes, strict=True):
        stopped = await site.gateway.reaches(order, STOPPED)
        print(stopped.reason)
        assert (stopped.fault, stopped.stop_code) == (Fault.USER, StopCode.FAILED_TO_START), mistake
        assert "127.0.0.1" not in stopped.reason
    assert not (tmp_path / "written").exists()
