"""Decides a service's count from its load, and from its scheduled limits.

decide             the entry point: the change to commit, if any, and why
readings           what each policy makes of the latest figures
trend              for how long the load has been too high, or too low
scheduled_limits   when scheduled actions fire, and the limits that they leave
words              policies, figures and limits, as users are told of them
"""
