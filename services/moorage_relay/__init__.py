"""Publishes the ledger's outbox to Kafka, at least once, and renders the public events."""
