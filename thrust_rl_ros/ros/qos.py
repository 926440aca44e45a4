"""Subscribing best-effort and publishing reliably matches every peer."""

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

# The queue is shared by all publishers of a topic, so it must hold one message from each.
INPUT = QoSProfile(depth=16, reliability=ReliabilityPolicy.BEST_EFFORT)
NEWEST = QoSProfile(depth=1, reliability=ReliabilityPolicy.RELIABLE)
EVERY = QoSProfile(depth=100, reliability=ReliabilityPolicy.RELIABLE)
LATCHED = QoSProfile(depth=1, reliability=ReliabilityPolicy.RELIABLE, durability=DurabilityPolicy.TRANSIENT_LOCAL)
