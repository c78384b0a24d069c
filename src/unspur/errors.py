"""The one error that users are meant to see, and help with wording it."""

from collections.abc import Iterable


class InputError(ValueError):
    """The data, the model or an option cannot be used. The message is one line, and says what to do."""


def listing(items: Iterable[object], most: int = 8) -> str:
    """Join the first few items for a message, and count the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def first_line(error: BaseException) -> str:
    """A library's error, cut down to fit inside one of our sentences."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".: ")
