"""The exceptions that are shown to users without a traceback."""


class UserError(Exception):
    """A mistake the user can put right. The message names the cause and the way out."""


class Damaged(UserError):
    """A stored record cannot be parsed."""


class Interrupted(Exception):
    """A job that was asked to stop, and saved its work first."""
