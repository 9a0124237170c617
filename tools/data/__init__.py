"""Reading labelled pictures."""

from edgealign_tools.data.labels import LabelledFace, LabelledPicture
from edgealign_tools.data.public import PUBLIC_SETS, TEST_SETS
from edgealign_tools.data.sets import hold_out, read_pictures, read_set

__all__ = [
    "PUBLIC_SETS",
    "TEST_SETS",
    "LabelledFace",
    "LabelledPicture",
    "hold_out",
    "read_pictures",
    "read_set",
]
