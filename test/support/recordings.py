"""Reads a recording with rosbags, from the definitions that it holds; alters it; and replays it."""

from collections import Counter, defaultdict

from mcap.reader import make_reader
from mcap.writer import Writer
from rosbags.highlevel import AnyReader

from thrust_rl_ros.workflows import replay as replaying


class Messages(defaultdict):
    """By topic."""

    def __init__(self, path):
        super().__init__(list)
        self.path = path


def messages_of(path):
    bag = Messages(path)
    with AnyReader([path]) as reader:
        for connection, _, data in reader.messages():
            bag[connection.topic].append(reader.deserialize(data, connection.msgtype))
    return bag


def rewritten(source, target, without=(), change=lambda topic, count, data: data):
    """Copies an .mcap file. `change` gets each message with its number in its topic, and returns None to drop it."""
    channels, counts = {}, Counter()
    with source.open("rb") as read, target.open("wb") as written:
        writer = Writer(written)
        writer.start(profile="ros2")
        for schema, channel, message in make_reader(read).iter_messages(log_time_order=False):
            topic = channel.topic
            data = None if topic in without else change(topic, counts[topic], message.data)
            counts[topic] += 1
            if data is not None:
                if topic not in channels:
                    schema_id = writer.register_schema(schema.name, schema.encoding, schema.data)
                    channels[topic] = writer.register_channel(topic, "cdr", schema_id)
                writer.add_message(channels[topic], message.log_time, data, message.log_time)
        writer.finish()
    return target


def replay(bag, policy):
    """Returns how many steps a bag has, and the largest error of an output. None may be left out."""
    result = replaying.replay(bag.path, policy, device="cpu")
    assert (result.source.name, result.compared) == ("OWN_RECORDS", len(bag["/policy/step"]))
    return result.compared, result.largest_difference
