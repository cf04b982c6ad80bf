"""The errors that ggufscope raises on purpose."""


class GGUFScopeError(Exception):
    """Something that stops the job: what is wrong, where, and what to do next."""

    def __init__(
        self,
        message: str,
        *,
        source: str | None = None,
        offset: int | None = None,
        remedy: str = "",
    ) -> None:
        super().__init__(message)
        self.message = message
        self.source = source
        self.offset = offset
        self.remedy = remedy

    @property
    def cause(self) -> str:
        """The message with its place in the file."""
        return self.message if self.offset is None else f"{self.message} (at byte {self.offset:,})"

    def __str__(self) -> str:
        prefix = f"{self.source}: " if self.source else ""
        return f"{prefix}{self.cause}. {self.remedy}".rstrip()


class SourceError(GGUFScopeError):
    """The source could not be opened or read: permissions, the network, a file that changed."""


class MissingSourceError(SourceError):
    """Nothing exists under that name."""


class FormatError(GGUFScopeError):
    """The bytes were read, and are not what they should be."""


class NotGGUFError(FormatError):
    """The file is some other kind of file."""


class UsageError(GGUFScopeError):
    """The request is invalid: an unknown name, a value out of range."""
