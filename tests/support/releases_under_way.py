"""A routed service in the middle of a release, for tests of weights and of the error gate."""

from msgspec.structs import replace

from moorage_core.model.deployment import DeploymentState
from moorage_core.model.routes import Route, Routing
from moorage_core.model.strategy import Stage, StagedRelease, Strategy, StrategyName, TrafficStep
from tests.support.clusters import service
from tests.support.records import NOW

CANARY = Strategy(
    name=StrategyName.CANARY, steps=(TrafficStep(percent=20), TrafficStep(percent=100))
)


def revisions(*routes):
    """The service `web` before a rolling update, and during it."""
    old, routing = service("web"), Routing(routes=routes or (Route(port=8080, container_port=80),))
    target = replace(old.spec.target, ports=(80,), routing=routing)
    new = old.with_spec(target=replace(target, definition="web:2", template_hash="new"))
    new = new.with_status(last_good=target).with_deployment(state=DeploymentState.IN_PROGRESS)
    return old.with_spec(target=target), new


def at_percent(web, percent, stage=Stage.PRODUCTION_TRAFFIC_SHIFT):
    staged = StagedRelease(strategy=CANARY, stage=stage, since=NOW, percent=percent)
    return web.with_deployment(staged=staged)
