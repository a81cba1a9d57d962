"""The api service: Amazon ECS's API, over the ledger.

A request goes through `dispatch`, which checks its `signature`, its key's `rights` and its
`shapes`, to the function of its name in `operations/`. Each gets a `backend`, and from it the
`view` of a cluster, or the `team_view` if its key is bound to queues. `dashboard/` is the web
dashboard, on the same port, and `secret_apis/` has the parts of SSM and Secrets Manager. `upkeep`
looks after the secret store. `elb/` and `cloud_map/` have the parts of those two APIs, and share
`resource_calls`. ELB and `sts` speak the `query_protocol`. `exec_sessions/` runs commands in tasks.
`other_services` answers a call to any other of AWS's services.
"""
