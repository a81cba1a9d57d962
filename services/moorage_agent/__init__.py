"""The agent: one host's admission, running and stopping of tasks. It talks only to the gateway.

`agent` takes orders over a `link`, asks `admission` for room, and makes an `attempt` of each task
that fits. An attempt acts through the two interfaces in `runtime`, which the packages `process`
and `simulated` implement.
"""
