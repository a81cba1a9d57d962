"""The agent: one host's admission, running and stopping of tasks. It talks only to the gateway.

`agent` takes orders over a `link`, asks `admission` for room, and makes an `attempt` of each task
that fits. An attempt acts through the two interfaces in `runtime`. The packages `process`, `docker`
and `simulated` run containers, and `awsvpc` is the network of a host that can make namespaces. The
`journal` lets the next agent take the attempts over.
"""
