"""Gives a service the strategy that its `deploymentConfiguration` asks for, if it can have it."""

from moorage_core.errors import Invalid
from moorage_core.model.service import Service, Target
from moorage_core.spec.strategy import FIELD, read_strategy, stated_in


def with_strategy(wanted: Service, target: Target, active: Service | None) -> Service:
    """Raises `Invalid`. Unchanged fields are read again only by a release.

    They may have been stored before Moorage acted on them, and must not stop a service scaling.
    """
    stated = stated_in(wanted.spec.extra_fields)
    if active and stated == stated_in(active.spec.extra_fields):
        same_tasks = target.template_hash == active.spec.target.template_hash
        if same_tasks or active.is_last_good(target.template_hash):
            return wanted
    strategy = read_strategy(stated)
    if strategy.steps and wanted.spec.daemon:
        raise Invalid(f"{FIELD}.strategy: must be ROLLING for a DAEMON")
    if strategy.steps and target.demand.written_volumes:
        raise Invalid(
            f"{FIELD}.strategy: must be ROLLING, since {strategy.name} runs both revisions at "
            "once, and only one task may write a shared volume"
        )
    return wanted.with_spec(strategy=strategy)
