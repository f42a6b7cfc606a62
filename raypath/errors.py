"""The failures that raypath explains to its user. Each message names the file, the cause and the fix."""


class RaypathError(Exception):
    """A job broke off. The command exits with status 1."""


class UsageError(RaypathError):
    """The call or one of its tables is wrong, so nothing ran. The command exits with status 2."""


class SlideError(RaypathError):
    """One slide, or a file that belongs to it, cannot be used. The other slides go on."""
