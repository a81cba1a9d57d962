"""What a schedule does as time passes, and the time limits of tasks.

firing        which firings are due, and how each run starts, ends and is tried again
outcome       what a run's stopped tasks amount to
time_limits   stops a task that has run for too long
report        a schedule and its runs, as the commands and the dashboard show them
"""
