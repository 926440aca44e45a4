# A policy's contract. Edit it, and give it to `thrust-rl import`. docs/formats.md explains each key.
version: 1
source: clip.onnx
name: clip
control_dt: 0.02
joint_names: [hip, knee, ankle]
default_position: [0.1, 0.2, -0.3]
kp: [20.0, 20.0, 20.0]
kd: [0.5, 0.5, 0.5]
observation:
- {term: motion_joints}
- term: motion_anchor_orientation
  params:
    chain:
    - {joint: hip}
    position: [0, 0, 0.2]
- term: motion_anchor_position
  params:
    chain:
    - {joint: hip}
    position: [0, 0, 0.2]
- term: base_angular_velocity
  params: {joint: hip}
- term: command
  scale: [2.0, 2.0, 0.25]
- term: extra
  params: {key: scan, size: 2, topic: scan}
history: {layout: term_major, order: oldest_first, fill: first_frame}
command_limits:
- [-1.0, 1.0]
- [-0.5, 0.5]
- [null, 2.0]
action: {joints: null, mode: position, clip: null, scale: 1.0, offset: null, target_clip: null, table: null}
network:
  action_output: null
  recurrent: []
limits:
  position: null
  velocity: null
  torque: [20.0]
  target_rate: null
  action: null
  tilt: 0.8
stand:
  position: [0.1, 0.2, -0.3]
  kp: [40.0]
  kd: [1.0]
lie: null
damping_kd: null
statistics: null
origin:
  framework: ''
  assumptions: []
