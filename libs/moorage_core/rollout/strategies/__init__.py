"""How a deployment replaces a REPLICA service's old tasks.

rolling, stop_first     a rolling update
staged, old_revision    BLUE_GREEN, CANARY and LINEAR, and pause hooks
"""
