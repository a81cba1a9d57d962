"""Chooses instances and reserves room. Owns the waiting tasks, their blockers and wake-ups."""
