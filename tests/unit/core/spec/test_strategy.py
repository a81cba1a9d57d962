import json

import pytest

from moorage_core.errors import Invalid
from moorage_core.model.strategy import PauseHook, Stage
from moorage_core.spec.strategy import read_strategy, strategy_warnings

CANARY, LINEAR = {"strategy": "CANARY"}, {"strategy": "LINEAR"}


def pausing(*stages, **more):
    return {"lifecycleHooks": [{"targetType": "PAUSE", "lifecycleStages": list(stages), **more}]}


@pytest.mark.parametrize(
    ("stated", "steps"),
    [
        ({"strategy": "ROLLING", "bakeTimeInMinutes": 0}, []),
        ({"strategy": "blue_green", "bakeTimeInMinutes": 0.5}, [(100, 30)]),
        (CANARY | {"canaryConfiguration": {"canaryPercent": "12.5"}}, [(12.5, 600), (100, 0)]),
        (CANARY, [(5, 600), (100, 0)]),
        (CANARY | {"canaryConfiguration": {"canaryPercent": 100}}, [(100, 0)]),
        (
            LINEAR | {"linearConfiguration": {"stepPercent": 33.3}, "bakeTimeInMinutes": 1},
            [(33.3, 360), (66.6, 360), (99.9, 360), (100, 60)],
        ),
        (LINEAR, [*((percent, 360) for percent in range(10, 100, 10)), (100, 0)]),
    ],
)
def test_a_strategy_becomes_steps_with_the_defaults_of_ecs(stated, steps):
    assert [(each.percent, each.bake_time) for each in read_strategy(stated).steps] == steps


def test_a_pause_hook_keeps_its_stages_in_order_and_its_timeout():
    timeout = {"timeoutInMinutes": 2, "action": "CONTINUE"}
    hooks = pausing("POST_SCALE_UP", "PRE_SCALE_UP", timeoutConfiguration=timeout)
    stages = Stage.PRE_SCALE_UP, Stage.POST_SCALE_UP
    expected = PauseHook(stages=stages, timeout=120, continues_on_timeout=True)
    assert read_strategy(CANARY | hooks).hooks == (expected,)


@pytest.mark.parametrize(
    ("stated", "field"),
    [
        ({"strategy": "CANRY"}, "strategy: must be"),
        ({"strategy": "BLUE_GREEN"}, "bakeTimeInMinutes: is required"),
        ({"bakeTimeInMinutes": True}, "bakeTimeInMinutes:"),
        ({"bakeTimeInMinutes": float("nan")}, "bakeTimeInMinutes:"),
        ({"canaryConfiguration": {"canaryPercent": 0}}, "canaryConfiguration.canaryPercent:"),
        ({"canaryConfiguration": {"canaryPercent": 1.25}}, "canaryConfiguration.canaryPercent:"),
        ({"linearConfiguration": {"stepPercent": "-inf"}}, "linearConfiguration.stepPercent:"),
        ({"linearConfiguration": {"stepPercent": 2}}, "linearConfiguration.stepPercent:"),
        (CANARY | pausing(), "lifecycleHooks[0].lifecycleStages:"),
        (CANARY | pausing("PRODUCTION_TRAFFIC_SHIFT"), "lifecycleHooks[0].lifecycleStages:"),
        (pausing("POST_TEST_TRAFFIC_SHIFT"), "lifecycleHooks[0].lifecycleStages: a ROLLING"),
        ({"lifecycleHooks": "pause"}, "lifecycleHooks: must be a list"),
        ({"alarms": {"alarmNames": ["errors"]}}, "alarms.enable: is required"),
    ],
)
def test_a_bad_value_is_refused_by_name(stated, field):
    with pytest.raises(Invalid) as refusal:
        read_strategy(stated)
    assert str(refusal.value).startswith(f"deploymentConfiguration.{field}")


def test_the_settings_of_another_strategy_get_a_warning():
    stated = LINEAR | {"canaryConfiguration": {"canaryPercent": 20}}
    stored = json.dumps({"deploymentConfiguration": stated})
    (warning,) = strategy_warnings(stored, read_strategy(stated))
    assert warning.startswith("deploymentConfiguration.canaryConfiguration: is stored, but not")
