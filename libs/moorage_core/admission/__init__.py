"""Accepts or rejects a deployment event, and works out the change to its service's record.

`admit.Admission.admit` is the one entry point. The deployment service, the ECS API, plans and
`restore --go-back` all use it. `state` has the records that it reads. `update` decides an
event that creates or changes a service, in these steps:

- `request`: reads the event.
- `teams`: holds it to its caller's queues, and to what `queue_rules` says of each queue.
- `ownership`: holds it to the families, secrets and names that its caller owns, and
  `volume_owners` to its shared volumes.
- `patch`: completes an event that names only some fields, from the service as it is.
- `revisions`: finds or registers the revision of its task definition.
- `routing`: works out its routes, aliases and target checks. `memberships` has ELB's and
  Cloud Map's part, and `claims` refuses what another service already has.
- `strategy`: checks its strategy and hooks.
- `apply`: builds the service's new record, and begins a deployment if one is needed.
- `autoscaling`: sets its limits and policies, and keeps the count that the autoscaler has chosen.
- `answers`: answers the event, or leaves it pending, and supersedes older ones.

`release_actions` decides a promotion, and a rollback during a release. Any other rollback is an
update, to the revision that `earlier_revisions` chooses.

`diff` names the fields that an event changed, for plans.
"""
