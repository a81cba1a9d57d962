"""`moorage stop`: asks tasks to stop, through the ECS API."""

from collections.abc import Sequence

from moorage import Client
from moorage_cli import terminal
from moorage_controller.api_client import call
from moorage_controller.settings import Endpoints

_MOST_PER_REQUEST = 100


async def stop_tasks(names: Sequence[str], cluster: str, reason: str, as_json: bool) -> None:
    ids = []
    for start in range(0, len(names), _MOST_PER_REQUEST):
        request = {"cluster": cluster, "tasks": names[start : start + _MOST_PER_REQUEST]}
        ids += (await call(Endpoints.discover(), "Moorage.FindTasks", request))["items"]
    stopped = [await Client().stop_task(each, cluster=cluster, reason=reason) for each in ids]
    if as_json:
        terminal.json_document(stopped)
        return
    for task_id, task in zip(ids, stopped, strict=True):
        replaced = "; its service will replace it" if task["group"].startswith("service:") else ""
        terminal.say(f"{terminal.short(task_id)}  {task['lastStatus']}{replaced}")
