"""The part of EventBridge Scheduler's API (`scheduler`) that runs ECS tasks.

routes      the REST JSON protocol: from a method and a path to an operation, and its errors
schedules   one function for each operation, named after it
shapes      a request as a deployment event, and a schedule as a reply
"""
