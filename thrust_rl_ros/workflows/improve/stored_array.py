"""An array that pydantic can write to JSON and read back."""

from typing import Annotated

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from thrust_rl_ros.utils.types import Array

StoredArray = Annotated[
    Array,
    PlainValidator(lambda values: np.array(values, dtype=np.float64)),
    PlainSerializer(lambda array: array.tolist()),
]
