"""The errors that edgealign raises. Commands print them as one line, with no traceback."""


class EdgealignError(Exception):
    """Base class. The message names the cause and, where there is one, the way out."""


class InputError(EdgealignError, ValueError):
    """A picture, box, setting or label file cannot be used."""


class ModelError(EdgealignError, ValueError):
    """A model file is missing, damaged or of the wrong kind."""


class SourceError(EdgealignError, RuntimeError):
    """A camera, stream or video file gives no frames."""
