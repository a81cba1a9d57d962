"""The process runtime: containers are plain processes on the host.

`runtime` starts each as a process `group`, whose parent is a `shim` that outlives the agent.
An `execution` is a further command beside one, for `moorage exec`.
"""
