"""What can go wrong."""

from typing import Any


class BerthError(Exception):
    """The base of this package's errors."""


class Unreachable(BerthError):
    """berth has not answered within the client's patience. A request may still have taken effect."""


class Refused(BerthError):
    """berth has answered no. The code is one like never_fits or invalid_spec."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class JobFailed(BerthError):
    """A job or an array has not succeeded."""

    def __init__(self, message: str, status: dict[str, Any]) -> None:
        super().__init__(message, status)
        self.status = status

    def __str__(self) -> str:
        return str(self.args[0])
