"""Which fields an event is said to change, and to what effect."""

import pytest

from moorage_core.admission.diff import EFFECTS, Effect, differences
from moorage_core.spec.deployment_event import STORED_FIELDS, DeploymentEvent
from moorage_core.spec.task_definition import parse_definition
from tests.support.admission import empty_admission, request
from tests.support.records import NOW
from tests.support.routed_specs import routed
from tests.support.specs import (
    DISTINCT,
    NO_REBALANCING,
    affinity,
    deletion,
    service,
    spread,
    strategy,
    with_breaker,
)

WEB = service("web", 2)


def changed_fields(*events):
    admission, sides = empty_admission(), []
    for event in events:
        web = admission.admit(request(event), NOW).change.service
        revision = admission.definitions.named[web.spec.target.definition]
        sides += [web, parse_definition(revision.text)]
    return {each.field: each.effect for each in differences(*sides)}


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (WEB, {}),
        (service("web", 3), {"desiredCount": Effect.SCALE}),
        (deletion("web"), {"action": Effect.SCALE}),
        (service("web", 2, 512), {"taskDefinition.containerDefinitions[0].cpu": Effect.REPLACE}),
        (WEB | {"queue": "root.team"}, {"queue": Effect.REPLACE}),
        (WEB | {"forceNewDeployment": True}, {"forceNewDeployment": Effect.REPLACE}),
        (WEB | DISTINCT, {"placementConstraints": Effect.RECHECK}),
        (WEB | spread(a=100), {"spread": Effect.STEER}),
        (WEB | {"priority": 1}, {"priority": Effect.INERT}),
        (with_breaker(WEB), {"deploymentConfiguration": Effect.INERT}),
        (WEB | {"enableECSManagedTags": True}, {"enableECSManagedTags": Effect.INERT}),
    ],
)
def test_a_change_is_named_by_its_field(event, expected):
    assert changed_fields(WEB, event) == expected


@pytest.mark.parametrize(
    ("event", "effect"),
    [(routed(host="shop.test"), Effect.ROUTE), (routed(healthCheck="/up"), Effect.REPLACE)],
)
def test_ingress_replaces_tasks_only_for_their_checks(event, effect):
    assert changed_fields(routed(), event) == {"ingress": effect}


def test_an_update_of_the_count_keeps_every_other_field():
    fields = DISTINCT | NO_REBALANCING | affinity("attribute:disk == ssd") | strategy("binpack cpu")
    fields |= {"queue": "root.team", "priority": 4, "minHealthyTime": "10s"}
    fields |= {"healthCheckGracePeriodSeconds": 5, "tags": [{"key": "team", "value": "shop"}]}
    event = with_breaker(service("web", 2, bounds=(50, 150), fields=fields))
    update = {"action": "update", "serviceName": "web", "desiredCount": 3}

    assert changed_fields(event, update) == {"desiredCount": Effect.SCALE}


def test_every_field_of_an_event_has_its_effect_on_tasks_stated():
    declared = {field.alias for field in DeploymentEvent.model_fields.values()}
    assert declared | STORED_FIELDS == EFFECTS.keys() | {
        "id",
        "cluster",
        "serviceName",
        "deploymentId",
        "hookId",
        "schedule",  # An event that has it states no service.
    }
