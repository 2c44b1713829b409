"""The error that a build raises for anything its user can mend. The runtime raises it too."""

from ssdc_runtime.errors import BuildError, as_build_error, listing

__all__ = ["BuildError", "as_build_error", "listing"]
