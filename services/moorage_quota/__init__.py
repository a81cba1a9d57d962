"""The quota service: keeps the deadlines of lowered quotas, and announces overdue queues."""
