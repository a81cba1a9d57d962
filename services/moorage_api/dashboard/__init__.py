"""The dashboard: static files, and the routes that an open page polls, and its actions.

`routes` serves them, `sessions` and `tickets` handle logins, and `actions` passes changes to the
API's operations. `pages` builds each page's data from `services`, `releases`, `tasks`, `instances`
and `queues`. In `static/`, start at `main.js`.

It has no task, timer or index of its own, so it costs nothing while no page is open.
"""
