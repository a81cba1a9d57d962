"""Errors whose message is meant for a person, and is shown without a traceback."""


class MoorageError(Exception):
    """Something that the user can put right."""


class Unavailable(MoorageError):
    """A server could not be reached, or refused the credentials."""


class Invalid(MoorageError):
    """Input that is refused. The message begins with the field at fault, where there is one."""
