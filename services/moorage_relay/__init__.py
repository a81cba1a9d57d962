"""Publishes the ledger's outbox to Kafka, at least once, and renders the public events.

service   reads the outboxes, and sends their commits to `moorage.transitions`
outbox    for one cluster: sends the public events and the commit log, then trims the outbox
own_streams
          sends each bound credential the events of its queues
render    turns commits into public events, with no I/O
sender    sends records in batches, and gets past one that Kafka refuses
"""
