"""Unitree's types for Cyclone DDS. A wrong description crashes the release 0.10 that the robots run."""

from functools import cache
from typing import Any

from cyclonedds.idl import annotations, make_idl_struct, types

from thrust_rl_ros.unitree.structs import members
from thrust_rl_ros.utils.errors import InputError, one_line

# The minimal type hashes that are compiled into Unitree's C++ SDK.
TYPE_HASHES = {
    ("go", "LowState"): "853a99e23d0daa1610b65c526b40",
    ("go", "LowCmd"): "832876ceec9737d69f6ed62a3f63",
    ("hg", "LowState"): "2f38296b52aa0230b92d378b1e39",
    ("hg", "LowCmd"): "6569fc15f0d47aa8600b9e91fbbc",
    ("api", "Request"): "cba4dc965d393ada76b4de081925",
    ("api", "Response"): "48c997d379c3e18c530b5f8fe946",
}
# u1 must be `byte`: it is `uint8` that the old release does not know.
_PRIMITIVES = {"u1": types.byte, "u2": types.uint16, "u4": types.uint32, "f4": types.float32, "bool": bool}
_PRIMITIVES |= {"i2": types.int16, "i4": types.int32, "i8": types.int64, "string": str}
_PRIMITIVES |= {"bytes": types.sequence[types.byte]}


@cache
def idl_type(family: str, struct: str) -> Any:
    """Return a struct's class. Samples of LowState and LowCmd are made by `raw_sample`, and have only `data`."""
    fields = {}
    for member in members(family, struct):
        kind = idl_type(family, member.kind) if member.is_struct else _PRIMITIVES[member.kind]
        fields[member.name] = types.array[kind, member.length] if member.length else kind
    made = make_idl_struct(f"{struct}_", f"unitree_{family}.msg.dds_.{struct}_", fields)
    made = annotations.final(annotations.autoid("sequential")(made))
    if struct in ("LowState", "LowCmd"):  # The library's own coding takes a millisecond.
        made.deserialize = classmethod(raw_sample)
        made.serialize = lambda sample, **_: sample.data
    return made


def raw_sample(kind: Any, data: bytes) -> Any:
    """Return a sample that is written as these bytes."""
    sample = object.__new__(kind)
    sample.data = data
    return sample


def require_known_types() -> None:
    """Refuse to go on unless this release of the library describes every type as Unitree's does."""
    for (family, struct), expected in TYPE_HASHES.items():
        try:
            description = idl_type(family, struct).__idl__
            description.populate()
            description.fill_type_data()
            found = bytes(description.get_type_info().minimal.typeid_with_size.type_id.equivalence_hash).hex()
        except Exception as error:  # These are the library's private parts.
            found = one_line(error)
        if found != expected:
            raise InputError(
                f"this cyclonedds describes unitree_{family} {struct} otherwise than Unitree does ({found}), which "
                "could crash the robot's own programs. No network was joined. Install cyclonedds 11.0.1 or 0.10.2."
            )
