"""The watchdog: a trace for each task, and a report of each that is stuck. It changes no task.

Its two halves share no connection and no queue, so that neither can hold up the other:

    Kafka -> tracer (Faust) -> journal: shedding, story, rollout -> export -> Jaeger
    Redis -> alarms -> stuck -> export -> Jaeger
                            `-> announcer -> Kafka

`journal`, `stuck` and all that they use decide, with no server and no clock.
"""
