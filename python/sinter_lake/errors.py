"""The exceptions that the functions raise."""

from sinter_lake._document import Document

__all__ = [
    "CancelledError",
    "DamageError",
    "InDoubtError",
    "IncompleteError",
    "InvalidError",
    "NotFoundError",
    "ProofError",
    "SinterError",
    "UnavailableError",
    "UnreadableError",
    "UnsupportedError",
    "UsageError",
]


class SinterError(Exception):
    """The message names the cause and the remedy."""

    def __init__(self, message: str, result: Document | None = None) -> None:
        super().__init__(message)
        #: What the command printed, if it got that far.
        self.result = result


class UsageError(SinterError):
    """An argument or the config file is wrong."""


class NotFoundError(SinterError):
    """The table, the job or a file does not exist."""


class UnreadableError(SinterError):
    """A file is damaged. Run `verify` to find out more."""


class InvalidError(SinterError):
    """The table, its settings or the credentials are wrong, so trying again changes nothing."""


class UnsupportedError(SinterError):
    """The table uses a feature that Sinter does not handle."""


class UnavailableError(SinterError):
    """A store, a catalog or the cluster failed in a way that may pass."""


class ProofError(SinterError):
    """What was written differs from what was read, so nothing was committed."""


class CancelledError(SinterError):
    """Someone stopped the job."""


class InDoubtError(SinterError):
    """A commit may or may not have landed. It is safe to run the command again."""


class DamageError(SinterError):
    """`verify` or `repair` has left damage in the table. `result.findings` names it.

    With a pattern, each of `result.tables` has its own findings.
    """


class IncompleteError(SinterError):
    """Some work remains, or some tables, stages or checks have failed. `result` says which."""


BY_KIND: dict[str, type[SinterError]] = {
    "usage": UsageError,
    "not-found": NotFoundError,
    "unreadable": UnreadableError,
    "invalid": InvalidError,
    "unsupported": UnsupportedError,
    "unavailable": UnavailableError,
    "proof": ProofError,
    "cancelled": CancelledError,
    "in-doubt": InDoubtError,
}
