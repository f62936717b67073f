"""The errors that blame the caller's input, so that they can be told from bugs."""


class InputError(ValueError):
    """The data or an argument does not allow what was asked."""


class UnknownNameError(KeyError):
    """A fit has no term or parameter of that name."""
