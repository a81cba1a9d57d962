"""Fetches, starts and supervises Redis, Kafka, Jaeger and the services."""
