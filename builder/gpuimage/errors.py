"""The failures that a user sees as a message and an exit status, never as a traceback."""

from collections.abc import Iterable


class Failure(Exception):
    """Something that the user can put right. The hint says how."""

    status = 1

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class UsageError(Failure):
    """The command line itself is wrong."""

    status = 2


class Refusal(Failure):
    """The program was not launched. The status is one that programs do not use themselves."""

    status = 125


class Conflict(Failure):
    """Packages cannot go together. Another choice of layers may do."""


def choices(wrong: str, valid: Iterable[str]) -> str:
    """A hint that lists the valid values, led by the one that was probably meant."""
    import difflib

    options = list(dict.fromkeys(valid))
    close = difflib.get_close_matches(wrong.lower(), options, n=1, cutoff=0.7)
    guess = f"did you mean '{close[0]}'? " if close else ""
    return f"{guess}Valid choices: {', '.join(options)}"
