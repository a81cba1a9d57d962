"""What examples/shop needs: an engine, images in a private registry, and files that name them."""

import contextlib
import shutil
import tempfile
from pathlib import Path

from tests.host import stand_in_images
from tests.host.dockerd import Dockerd
from tests.host.lan import CHECKOUT
from tests.host.rig import run

EXAMPLE = CHECKOUT / "examples/shop"
BRIDGE_ADDRESS = "198.51.100.10"
BRIDGE = "shop-bridge"


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


@contextlib.contextmanager
def bridged_dockerd():
    """It publishes ports through its proxy, and leaves the other tests' firewall alone."""
    with contextlib.ExitStack() as stack:
        run("ip", "link", "add", BRIDGE, "up", "type", "bridge")
        stack.callback(run, "ip", "link", "delete", BRIDGE)
        run("ip", "address", "add", f"{BRIDGE_ADDRESS}/24", "dev", BRIDGE)
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="moorage"))
        started = Dockerd(Path(directory), bridge=BRIDGE).start()
        stack.callback(started.remove)
        yield started


def push_images(dockerd, registry, directory):
    """Two versions of the shop's image, and a stand-in for Redis's. No engine keeps a copy."""
    app = shutil.copytree(EXAMPLE / "app", directory / "app")
    stand_in_images.python(dockerd)
    stand_in_images.redis(dockerd)
    names = [registry.image(name) for name in ("shop/app:1", "shop/app:2", stand_in_images.REDIS)]
    dockerd.docker("build", "--tag", names[0], app)
    edit(app / "web.py", 'TITLE = "The shop"', 'TITLE = "The new shop"')
    dockerd.docker("build", "--tag", names[1], app)
    dockerd.docker("tag", stand_in_images.REDIS, names[2])
    login = "--username", registry.username, "--password-stdin", registry.address
    dockerd.docker("login", *login, input=registry.password)
    for name in names:
        dockerd.docker("push", name)
    dockerd.docker("logout", registry.address)
    dockerd.docker("image", "prune", "--all", "--force")


def copy_example(directory, registry, port):
    shutil.copytree(EXAMPLE, directory)
    edit(directory / "web.yaml", "- port: 8080", f"- port: {port}")
    for name in "api.yaml", "web.yaml":
        edit(directory / name, "registry.example.com", registry.address)
    # Docker Hub is out of reach, so Redis comes from the private registry too.
    login = "repositoryCredentials: {credentialsParameter: /shop/registry-login}"
    image = stand_in_images.REDIS
    edit(directory / "db.yaml", image, f"{registry.image(image)}\n      {login}")
