"""The exceptions that the package raises."""


class Refused(RuntimeError):
    """The server refused a request. `status` is the HTTP status, and `detail` is the server's explanation."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(f"{detail} ({status})")
        self.status = status
        self.detail = detail


class Unsupported(ValueError):
    """The script has or does something that Shoal cannot train faithfully."""


class Mismatch(ValueError):
    """This script's model, data or settings are not those of the run that it joins."""


class SettingChanged(Mismatch, Unsupported):
    """The script differs from its run only in a setting that cannot be changed by starting it again."""


class RunFailed(RuntimeError):
    """The run has failed. The message is its reason."""
