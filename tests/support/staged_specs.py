"""Events of services that release in stages."""

BLUE_GREEN = {"strategy": "BLUE_GREEN", "bakeTimeInMinutes": 2}
CANARY = BLUE_GREEN | {
    "strategy": "CANARY",
    "canaryConfiguration": {"canaryPercent": 20, "canaryBakeTimeInMinutes": 1},
}
LINEAR = BLUE_GREEN | {
    "strategy": "LINEAR",
    "linearConfiguration": {"stepPercent": 40, "stepBakeTimeInMinutes": 1},
}


def pause(*stages, minutes=1440, action="ROLLBACK"):
    return {
        "targetType": "PAUSE",
        "lifecycleStages": list(map(str, stages)),
        "timeoutConfiguration": {"timeoutInMinutes": minutes, "action": action},
    }


def staged(event, strategy, *hooks):
    stated = event.get("deploymentConfiguration", {}) | strategy
    if hooks:
        stated["lifecycleHooks"] = list(hooks)
    return event | {"deploymentConfiguration": stated}
