"""Who tasks run as."""

import os
import pwd

from moorage_core.errors import Invalid

User = pwd.struct_passwd


def task_user(name: str | None) -> User | None:
    """The user to switch to, or none if tasks run as the agent does."""
    root = os.geteuid() == 0
    if name is None and not root:
        return None
    try:
        user = pwd.getpwnam(name or "nobody")
    except KeyError:
        raise Invalid(f"--task-user: this host has no user named {name or 'nobody'}") from None
    if user.pw_uid == os.geteuid():
        return None
    if not root:
        raise Invalid("--task-user: only an agent that runs as root can run tasks as another user")
    return user
