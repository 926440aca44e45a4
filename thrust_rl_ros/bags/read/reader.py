"""Reads a bag into arrays, without ROS and without changing it."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import MappingProxyType

import numpy as np

from thrust_rl_ros.bags.read.batches import DamagedError
from thrust_rl_ros.bags.read.collectors import Selection, Survey
from thrust_rl_ros.bags.read.contents import Bag
from thrust_rl_ros.bags.read.folder import METADATA, find_files
from thrust_rl_ros.bags.read.formats import read_file
from thrust_rl_ros.bags.write.writer import VERSION
from thrust_rl_ros.utils.errors import InputError, error_context, refuse_newer
from thrust_rl_ros.utils.types import Array, OnProgress, unreported

Wanted = Mapping[str, Array | None] | Callable[[str, str], bool]
_NOTHING: Wanted = MappingProxyType({})


def read_bag(
    path: Path,
    decode: Wanted = _NOTHING,
    known: Bag | None = None,
    *,
    as_payloads: bool = False,
    on_progress: OnProgress = unreported,
) -> Bag:
    """Index every message of a bag, and keep the values of those that `decode` asks for.

    `decode` maps topics to sorted rows, or to None for all rows, or is a test of a topic's name and type. `known` is
    an earlier result for the same path, whose index and `on_progress` are then shared. `as_payloads` keeps `payloads`
    in place of `values` for every type.
    """
    wanted = decode if callable(decode) else lambda name, _: name in decode
    chosen = {} if callable(decode) else {name: rows for name, rows in decode.items() if rows is not None}
    with error_context(path):
        try:
            if known is None and not chosen and not as_payloads:
                return _read(path, Survey(wanted), on_progress)
            known = known or _read(path, Survey(lambda *_: False), on_progress)
            rows = {
                name: _checked(name, chosen.get(name), len(messages.received))
                for name, messages in known.topics.items()
                if wanted(name, messages.message_type)
            }
            again = _read(path, Selection(known, rows, as_payloads), known.on_progress)
        except OSError as error:
            where = f" {os.path.basename(error.filename)}" if error.filename else ""
            raise InputError(f"cannot read{where}: {error.strerror}. Check the path and its permissions.") from None
    losses = list(dict.fromkeys(known.losses + again.losses))
    return Bag(path, known.storage, known.files, again.topics, losses, known.facts, known.on_progress)


def _checked(name: str, rows: Array | None, count: int) -> Array:
    rows = np.arange(count) if rows is None else np.asarray(rows, np.int64)
    if len(rows) and (rows[0] < 0 or rows[-1] >= count or (rows[1:] <= rows[:-1]).any()):
        raise InputError(f"{name} has {count} messages. Ask for rows below that, sorted and each once.")
    return rows


def _read(path: Path, collector: Survey | Selection, on_progress: OnProgress) -> Bag:
    listing, catalogue = find_files(path), collector.catalogue
    files, losses, faults = [], list(listing.losses), []
    doing = "indexing the bag" if isinstance(collector, Survey) else "reading values from the bag"

    def report(place: int, share: float) -> None:
        on_progress((place + share) / len(listing.files), doing)

    for place, file in enumerate(listing.files):
        try:
            read, lost = read_file(file, catalogue, collector.add, partial(report, place))
        except DamagedError as error:
            faults.append(str(error) if file == path else f"{file.name}: {error}")
            losses.append(f"{file.name}: it was skipped, because {error}.")
        else:
            files.append(read)
            losses += [f"{file.name}: {sentence}" for sentence in lost]
    if not files:
        raise InputError(f"no message can be read: {faults[0]}. Check that it is the right file, or copy it again.")
    found = sum(file.message_count for file in files)
    if not losses and listing.message_count > found:
        losses.append(f"{METADATA} counts {listing.message_count} messages, and the files hold only {found}.")
    version = catalogue.facts.get("version", "0")
    if not (version.isascii() and version.isdigit() and len(version) < 10):
        raise InputError(f"the recording's version is '{version:.20}', which is no number. Copy the bag again.")
    refuse_newer(int(version), VERSION)
    topics, lost = collector.finish()
    return Bag(path, files[0].storage, files, topics, losses + catalogue.renamed + lost, catalogue.facts, on_progress)
