"""Standard messages decoded by the thousand, in CDR or as ROS 1 writes them.

All messages of a call are walked side by side, each with an offset of its own, so a frame_id may change freely. Only
lists of names are parsed in Python, and one parse serves every message that has the same bytes there.
"""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from thrust_rl_ros.messages.cdr import MAX_MESSAGE_BYTES, NANOSECONDS, MalformedMessageError, Reader
from thrust_rl_ros.utils.types import Array

JOINT_STATE = "sensor_msgs/msg/JointState"
MALFORMED = -1
MAX_LAYOUTS = 1024
MAX_JOINTS = 1024

_IMU = "sensor_msgs/msg/Imu"
_PREAMBLE = 4
_COMPARISONS = 24  # Each costs a pass over the messages, so those that are left after this many are parsed singly.


class Layout(NamedTuple):
    """What the messages of a topic may differ in, other than their numbers and frames."""

    names: tuple[str, ...]  # JointState: its joints. MultiArray: the labels of layout.dim.
    sizes: tuple[int, ...]  # JointState: the lengths of its arrays. MultiArray: each dim's size, then that of data.


class Piece(NamedTuple):
    """The numbers of those messages that share a layout, as they were stored."""

    rows: Array
    layout: int
    fields: dict[str, Array]


class _Kind(NamedTuple):
    """A type's body: either one run of `length` numbers, or names followed by sequences."""

    has_header: bool
    number: str
    length: int = 0
    spans: tuple[tuple[str, int, int], ...] = ()  # The name, start and width of each field within the run.
    strings: int = 0  # Between the header and the run.
    sequences: tuple[str, ...] = ()


def _twist(start: int) -> tuple[tuple[str, int, int], ...]:
    return ("linear_velocity", start, 3), ("angular_velocity", start + 3, 3)


_POSE = (("position", 0, 3), ("orientation", 3, 4))
_SCALARS = {"Float64": "f8", "Float32": "f4", "Bool": "?"}
_SCALARS |= {f"{name}{8 * size}": f"{name[0].lower()}{size}" for name in ("Int", "UInt") for size in (1, 2, 4, 8)}
KINDS = {
    JOINT_STATE: _Kind(True, "f8", sequences=("position", "velocity", "effort")),
    _IMU: _Kind(True, "f8", 37, (("orientation", 0, 4), ("angular_velocity", 13, 3), ("linear_acceleration", 25, 3))),
    "nav_msgs/msg/Odometry": _Kind(True, "f8", 85, (*_POSE, *_twist(43)), 1),
    "geometry_msgs/msg/Twist": _Kind(False, "f8", 6, _twist(0)),
    "geometry_msgs/msg/TwistStamped": _Kind(True, "f8", 6, _twist(0)),
    "geometry_msgs/msg/Pose": _Kind(False, "f8", 7, _POSE),
    "geometry_msgs/msg/PoseStamped": _Kind(True, "f8", 7, _POSE),
    # Seconds and nanoseconds, since one float64 cannot hold a date to the nanosecond.
    "rosgraph_msgs/msg/Clock": _Kind(False, "u4", 2, (("clock", 0, 2),)),
    "std_msgs/msg/Float64MultiArray": _Kind(False, "f8", sequences=("data",)),
    "std_msgs/msg/Float32MultiArray": _Kind(False, "f4", sequences=("data",)),
    **{f"std_msgs/msg/{name}": _Kind(False, number, 1, (("data", 0, 1),)) for name, number in _SCALARS.items()},
}


def gather(data: bytes, starts: Array, dtype: str | np.dtype, count: int = 1) -> Array:
    """Return a row of `count` values from each start, which need not be aligned."""
    size = np.dtype(dtype).itemsize * count
    if not size or not len(starts):
        return np.zeros((len(starts), count), dtype)
    windows: Array = np.ndarray((len(data) - size + 1,), f"V{size}", data, strides=(1,))
    return np.asarray(windows[starts]).view(dtype).reshape(-1, count)


def groups(keys: Array) -> Iterator[tuple[int, Array]]:
    """Yield each distinct integer, from the smallest, and the places where it occurs."""
    if len(keys) and (keys == keys[0]).all():
        yield int(keys[0]), np.arange(len(keys))
    elif len(keys):
        order = np.argsort(keys, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            yield int(keys[places[0]]), places


class _Ros1Reader(Reader):
    """ROS 1 has no preamble and no alignment."""

    def __init__(self, data: bytes) -> None:
        self._data, self.order, self.offset, self.structure = data, "<", 0, []

    def skip(self, size: int, alignment: int, field: str) -> int:
        return super().skip(size, 1, field)


class _Cursors:
    """A Reader for many messages of one byte order. A message that ends too early is marked, and the rest go on."""

    def __init__(self, data: bytes, starts: Array, ends: Array, order: str, is_ros1: bool) -> None:
        self.data, self.starts, self.ends, self.order, self.is_ros1 = data, starts, ends, order, is_ros1
        self.offsets = starts + (0 if is_ros1 else _PREAMBLE)
        self.is_whole = np.ones(len(starts), bool)

    def skip(self, sizes: Array | int, alignment: int) -> Array:
        """Pass over `sizes` bytes and return where they start."""
        starts = self.offsets
        if not self.is_ros1 and alignment > 1:
            starts = starts + ((self.starts + _PREAMBLE - starts) & (alignment - 1)) * (sizes > 0)
        self.offsets = starts + sizes
        self.is_whole &= self.offsets <= self.ends
        return starts

    def integer(self, code: str = "u4") -> Array:
        """Read four bytes. The result means nothing for a message that has ended."""
        starts = self.skip(4, 4)
        if not self.is_whole.any():
            return np.zeros(len(starts), np.int64)
        return gather(self.data, starts * self.is_whole, self.order + code)[:, 0].astype(np.int64)

    def header(self) -> Array:
        """Read a std_msgs/Header and return its stamp."""
        if self.is_ros1:
            self.skip(4, 4)
        stamps: Array = self.integer("u4" if self.is_ros1 else "i4") * NANOSECONDS + self.integer()
        self.skip(self.integer(), 1)
        return stamps

    def reader(self, row: int) -> Reader:
        """Return a Reader that stands where this message does."""
        start = int(self.starts[row])
        message = self.data[start : min(int(self.ends[row]), start + MAX_MESSAGE_BYTES)]
        reader = _Ros1Reader(message) if self.is_ros1 else Reader(message)
        reader.offset, reader.structure = int(self.offsets[row]) - start, []
        return reader

    def same_as(self, reader: Reader, first: int, rows: Array) -> Array:
        """Return which rows continue with the strings and lengths that `reader` has passed since `first`."""
        size = reader.offset - first
        mask = np.zeros(size, np.uint8)
        for part in reader.structure:
            mask[part.start - first : part.stop - first] = 255
        starts = self.offsets[rows]
        same: Array = starts + size <= self.ends[rows]
        word = f"u{np.gcd(size, 8)}"
        blocks = gather(self.data, starts[same], word, size // np.dtype(word).itemsize)
        blocks ^= blocks[0].copy()
        blocks &= mask.view(word)
        if blocks.any():
            same[same] = ~blocks.any(axis=1)
        return same


class BulkDecoder:
    """A decoder for many messages of one topic at once. It numbers their layouts as it meets them."""

    def __init__(self, message_type: str, is_ros1: bool, layouts: Iterable[Layout] = ()) -> None:
        self._type, self._kind, self._is_ros1 = message_type, KINDS[message_type], is_ros1
        self.has_header = self._kind.has_header
        self.layouts: dict[Layout, int] = {}
        self.is_over_limit = False
        self._joints: set[str] = set()
        for layout in layouts if self._kind.sequences else [Layout((), ())]:
            self._number(layout)

    def __call__(self, data: bytes, starts: Array, ends: Array, with_values: bool) -> tuple[Array, Array, list[Piece]]:
        """Return each message's stamp and layout and, if asked, the numbers of those that are well formed."""
        stamps, layouts = np.zeros(len(starts), np.int64), np.full(len(starts), MALFORMED, np.int16)
        pieces = []
        for order, rows in self._byte_orders(data, starts, ends):
            cursors = _Cursors(data, starts[rows], ends[rows], order, self._is_ros1)
            if self.has_header:
                stamps[rows] = cursors.header()
            walk = self._named if self._kind.sequences else self._fixed
            for piece in walk(cursors, with_values):
                pieces.append(piece._replace(rows=rows[piece.rows]))
                layouts[pieces[-1].rows] = piece.layout
        stamps[layouts == MALFORMED] = 0
        return stamps, layouts, pieces if with_values else []

    def widths(self) -> dict[str, int]:
        """Return how many columns each field needs for the layouts so far."""
        if self._type == JOINT_STATE:
            return dict.fromkeys(self._kind.sequences, len(self._joints))
        if self._kind.sequences:
            return {"data": max((layout.sizes[-1] for layout in self.layouts), default=0)}
        return {name: width for name, _, width in self._kind.spans}

    def _byte_orders(self, data: bytes, starts: Array, ends: Array) -> list[tuple[str, Array]]:
        if self._is_ros1:
            return [("<", np.arange(len(starts)))]
        rows = np.flatnonzero(ends - starts >= _PREAMBLE)
        codes = gather(data, starts[rows], ">u2")[:, 0]
        return [(order, rows[codes == code]) for code, order in enumerate("><") if (codes == code).any()]

    def _fixed(self, cursors: _Cursors, with_values: bool) -> Iterator[Piece]:
        kind = self._kind
        for _ in range(kind.strings):
            cursors.skip(cursors.integer(), 1)
        number = np.dtype(cursors.order + kind.number)
        starts = cursors.skip(kind.length * number.itemsize, number.itemsize)
        rows = np.flatnonzero(cursors.is_whole)
        starts = starts[rows]
        fields = {}
        for name, first, width in kind.spans if with_values else ():
            fields[name] = gather(cursors.data, starts + first * number.itemsize, number, width)
            if self._type == _IMU:
                covariance = gather(cursors.data, starts + (first + width) * number.itemsize, number)[:, 0]
                fields[name][covariance == -1] = np.nan
        yield Piece(rows, 0, fields)

    def _named(self, cursors: _Cursors, with_values: bool) -> Iterator[Piece]:
        heads, keys = self._heads(cursors)
        number = np.dtype(cursors.order + self._kind.number)
        counts, starts = [], []
        for _ in self._kind.sequences:
            counts.append(cursors.integer())
            starts.append(cursors.skip(counts[-1] * number.itemsize, number.itemsize))
        if self._type == JOINT_STATE:
            joints = np.array([len(head.names) for head in heads] or [0])[keys]
            cursors.is_whole &= np.all([(count == 0) | (count == joints) for count in counts], axis=0)
            variants = functools.reduce(lambda bits, count: 2 * bits + (count > 0), counts, np.zeros_like(keys))
        else:
            variants = counts[0]
        whole = np.flatnonzero(cursors.is_whole)
        for _, places in groups((keys << 32 | variants)[whole]):
            rows = whole[places]
            head, sizes = heads[keys[rows[0]]], tuple(int(count[rows[0]]) for count in counts)
            layout = self._number(Layout(head.names, head.sizes + sizes))
            if layout != MALFORMED:
                stored = zip(self._kind.sequences, starts, sizes, strict=True) if with_values else ()
                fields = {name: gather(cursors.data, at[rows], number, size) for name, at, size in stored if size}
                yield Piece(rows, layout, fields)

    def _heads(self, cursors: _Cursors) -> tuple[list[Layout], Array]:
        """Pass over the names. Return the distinct lists, and which of them each message has."""
        cursors.offsets = cursors.skip(4, 4)
        heads: dict[Layout, int] = {}
        keys = np.zeros(len(cursors.starts), np.int64)
        left = np.flatnonzero(cursors.is_whole)
        comparisons = 0
        while len(left):
            reader = cursors.reader(left[0])
            first = reader.offset
            try:
                head = self._head(reader)
            except MalformedMessageError:
                cursors.is_whole[left[0]] = False
                left = left[1:]
                continue
            if (comparisons := comparisons + 1) <= _COMPARISONS:
                same = cursors.same_as(reader, first, left)
                rows, left = left[same], left[~same]
            else:
                rows, left = left[0], left[1:]
            keys[rows] = heads.setdefault(head, len(heads))
            cursors.offsets[rows] += reader.offset - first
        return list(heads), keys

    def _head(self, reader: Reader) -> Layout:
        if self._type == JOINT_STATE:
            names = tuple(reader.string("name") for _ in range(reader.length("name")))
            if len(set(names)) != len(names):
                raise MalformedMessageError("it names a joint twice")
            return Layout(names, ())
        labels, sizes = [], []
        for _ in range(reader.length("layout.dim")):
            labels.append(reader.string("layout.dim"))
            sizes.append(reader.length("layout.dim"))
            reader.skip(4, 4, "layout.dim")
        reader.skip(4, 4, "layout.data_offset")
        return Layout(tuple(labels), tuple(sizes))

    def _number(self, layout: Layout) -> int:
        if layout not in self.layouts:
            joints = set(layout.names) - self._joints if self._type == JOINT_STATE else set()
            if len(self.layouts) == MAX_LAYOUTS or len(self._joints) + len(joints) > MAX_JOINTS:
                self.is_over_limit = True
                return MALFORMED
            self._joints |= joints
            self.layouts[layout] = len(self.layouts)
        return self.layouts[layout]
