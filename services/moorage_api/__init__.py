"""The api service: Amazon ECS's API, over the ledger."""
