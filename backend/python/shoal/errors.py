"""The exceptions that the package raises."""


class Refused(RuntimeError):
    """The server refused a request. `status` is the HTTP status, and `detail` is the server's explanation."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(f"{detail} ({status})")
        self.status = status
        self.detail = detail


class Unsupported(ValueError):
    """`fit` was given something that it cannot train faithfully."""


class Mismatch(ValueError):
    """This script's model, data or settings are not those of the run that it joins."""


class RunFailed(RuntimeError):
    """The run has failed. The message is its reason."""
