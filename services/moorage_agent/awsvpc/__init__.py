"""A network namespace, an interface and an address for each task in awsvpc mode."""
