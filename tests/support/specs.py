"""Deployment events, as a user would write them."""


def definition(family, cpu=256, memory=256, *, network="awsvpc", env=None, **container):
    environment = [{"name": name, "value": str(value)} for name, value in (env or {}).items()]
    app = {"name": "app", "image": "app:1", "cpu": cpu, "memory": memory}
    return {
        "family": family,
        "networkMode": network,
        "containerDefinitions": [app | {"environment": environment} | container],
    }


def service(name, count, *size, bounds=None, fields=None, **options):
    """`bounds` is (minimumHealthyPercent, maximumPercent)."""
    event = {
        "serviceName": name,
        "desiredCount": count,
        "taskDefinition": definition(name, *size, **options),
    }
    if bounds:
        names = ("minimumHealthyPercent", "maximumPercent")
        event["deploymentConfiguration"] = dict(zip(names, bounds, strict=True))
    return event | (fields or {})


def deletion(name):
    return {"action": "delete", "serviceName": name}
