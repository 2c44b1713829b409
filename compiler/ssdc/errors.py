"""The error that the compiler raises for anything its user can mend."""


class BuildError(ValueError):
    """A recipe, checkpoint or output folder cannot be used. The message names the cause."""
