"""Takes in deployment events, and makes each service's tasks match its spec."""
