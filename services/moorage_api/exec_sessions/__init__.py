"""Commands in running tasks: `moorage exec`, and ECS's ExecuteCommand.

`operations` checks a request, and answers with a `token`. The client brings that to any replica's
WebSocket in `streams`, which records the use and connects it to the gateway. AWS's Session Manager
plugin speaks the protocol of `plugin_messages`, and `plugin` translates for it.
"""
