"""Reads a recording with rosbags, from the definitions that it holds, and replays it."""

from collections import Counter, defaultdict

import numpy as np
from mcap.reader import make_reader
from mcap.writer import Writer
from rosbags.highlevel import AnyReader

from thrust_rl_ros import RobotState
from thrust_rl_ros.control.loading import load_policy


def messages_of(path):
    bag = defaultdict(list)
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


def labelled(record):
    parts = np.split(record.data, np.cumsum([field.size for field in record.layout.dim]))
    return {field.label: part for field, part in zip(record.layout.dim, parts, strict=False)}


def replay(bag, policy):
    """Feeds each step the messages that it names. Returns how many there were, and the largest error of an output."""
    runner, errors = load_policy(policy, "cpu").runner, []
    joints, imus = (
        {(each.header.stamp.sec, each.header.stamp.nanosec): each for each in bag.get(topic, ())}
        for topic in ("/joint_states", "/imu/data")
    )
    steps = [labelled(record) for record in bag["/policy/step"]]
    for record in map(labelled, bag.get("/policy/state", ())):
        assert ("format=thrust_rl_ros.state.v1" in record, record["index"]) == (True, steps[0]["index"])
        runner.write_state(record)
    for step in steps:
        if step["index"] == 0:
            runner.reset()
        sample = joints[tuple(step["stamp:joint_states"][:2])]
        order = [sample.name.index(name) for name in runner.spec.joint_names]
        state = RobotState(sample.position[order], sample.velocity[order])
        if "stamp:imu/data" in step:
            imu = imus[tuple(step["stamp:imu/data"])]
            state.orientation = [getattr(imu.orientation, axis) for axis in "xyzw"]
            state.angular_velocity = [getattr(imu.angular_velocity, axis) for axis in "xyz"]
        errors.append(np.abs(runner.decide(state, step["command"]) - step.get("output", step["action"])).max())
        runner.act(step["action"], state)
    return len(steps), max(errors)
