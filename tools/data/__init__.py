"""Reading labelled pictures."""

from edgealign_tools.data.labels import LabelledFace, LabelledPicture
from edgealign_tools.data.sets import PUBLIC_SETS, TEST_SETS, read_set

__all__ = ["PUBLIC_SETS", "TEST_SETS", "LabelledFace", "LabelledPicture", "read_set"]
