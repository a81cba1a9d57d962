"""Where a staged release stands, as fields of ECS's ServiceDeployment."""

from moorage_core.ecs.arns import Json, timestamp
from moorage_core.model.strategy import Stage, StagedRelease


def lifecycle_fields(staged: StagedRelease) -> Json:
    # A hook may name this stage, but ECS's enum for `lifecycleStage` lacks it.
    before_shift = staged.stage is Stage.PRE_PRODUCTION_TRAFFIC_SHIFT
    stage = Stage.PRODUCTION_TRAFFIC_SHIFT if before_shift else staged.stage
    hooks = []
    if pause := staged.pause:
        hooks.append(
            {
                "hookId": pause.id,
                "targetType": "PAUSE",
                "status": "AWAITING_ACTION",
                "expiresAt": timestamp(pause.expires_at),
                "timeoutAction": "CONTINUE" if pause.continues_on_timeout else "ROLLBACK",
            }
        )
    return {"lifecycleStage": stage.value, "lifecycleHookDetails": hooks}


def traffic_weights(staged: StagedRelease, *, new: bool) -> Json:
    """Of the new revision, or of the old one. A rolling update has none."""
    if not staged.strategy.steps:
        return {}
    return {
        "requestedProductionTrafficWeight": round(
            staged.percent if new else 100 - staged.percent, 1
        ),
        "requestedTestTrafficWeight": 100 if staged.gets_test_traffic == new else 0,
    }
