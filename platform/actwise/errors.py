"""The exceptions that are shown to users without a traceback."""


class UserError(Exception):
    """A mistake the user can put right. The message names the cause and the way out."""


class Damaged(UserError):
    """A stored record cannot be parsed."""


class UnusableGpu(UserError):
    remedy = (
        "Install a torch for the CUDA version that `nvidia-smi` shows, or update the driver, or "
        "pass --device cpu."
    )

    def __str__(self) -> str:
        return f"{self.args[0]} {self.remedy}"


class Interrupted(Exception):
    """A job that was asked to stop, and saved its work first."""
