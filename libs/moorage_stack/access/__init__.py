"""Credentials: what each kind may do, and how Kafka, Redis and the gateway are told."""
