"""Holds the agents' connections: sends them their tasks, and records what they report."""
