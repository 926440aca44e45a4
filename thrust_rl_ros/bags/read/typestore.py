"""Single messages of any type, decoded by rosbags from a bag's definition or from the standard types."""

import functools
import re
from typing import Any

from thrust_rl_ros.utils.errors import InputError, explaining_missing_extras, one_line

_IDL_HEADING = re.compile(r"^=+\nIDL: .*\n", re.MULTILINE)
_INCLUDE = re.compile(r"^\s*#include.*$", re.MULTILINE)


def deserialise(payload: bytes, message_type: str, definition: str, encoding: str) -> Any:
    """Return an object with the fields of the type."""
    if encoding not in ("cdr", "ros1"):
        raise InputError(f"its messages are in '{encoding:.40}', and only those of ROS are decoded. Use another topic.")
    store, name = _type_store(message_type, definition, encoding == "ros1")
    try:
        return store.deserialize_ros1(payload, name) if encoding == "ros1" else store.deserialize_cdr(payload, name)
    except Exception as error:  # The code that rosbags generates fails in many ways on wrong bytes.
        raise InputError(
            f"a message is not a {message_type}: {one_line(error)}. Check that sender and recorder had the same type."
        ) from None


@functools.lru_cache(maxsize=64)
def _type_store(message_type: str, definition: str, is_ros1: bool) -> tuple[Any, str]:
    """Return a store of its own for each definition, as two bags may define one name differently."""
    with explaining_missing_extras():
        from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore

    types = dict(get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.LATEST).fielddefs)
    name = message_type
    if not definition and name not in types:
        raise InputError(
            f"the bag has no definition of {name}, which is not a standard type. Record it again with MCAP storage."
        )
    try:
        if _IDL_HEADING.search(definition):
            for text in filter(str.strip, _IDL_HEADING.split(definition)):
                types |= get_types_from_idl(_INCLUDE.sub("", text))
        elif definition:
            # The parser takes only names of messages, which that of a service's event is not.
            name = f"{name.partition('/')[0]}/msg/{name.rpartition('/')[2]}"
            types |= get_types_from_msg(definition, name)
        store = get_typestore(Stores.EMPTY)
        store.register(types)
    except Exception as error:
        raise InputError(
            f"the bag's definition of {message_type} cannot be read: {one_line(error)}. Use another topic."
        ) from None
    return store, name
