"""The preemption service: stops tasks for overdue queues, and for waiting tasks with a claim."""
