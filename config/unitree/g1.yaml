# Unitree G1, with 29 or 23 joints. docs/unitree.md explains the keys.
family: hg
mode: 1
builds:
  - mode_machine: [3, 6, 12, 14, 16]
    lacks: [waist_roll_joint, waist_pitch_joint]
  - mode_machine: [1, 4, 10]
    lacks: [waist_roll_joint, waist_pitch_joint, left_wrist_pitch_joint, left_wrist_yaw_joint, right_wrist_pitch_joint,
            right_wrist_yaw_joint]
motors:
  - {joint: left_hip_pitch_joint, range: [-2.5307, 2.8798], torque: 88, kp: 100, kd: 2, damping: 3}
  - {joint: left_hip_roll_joint, range: [-0.5236, 2.9671], torque: 139, kp: 100, kd: 2, damping: 3}
  - {joint: left_hip_yaw_joint, range: [-2.7576, 2.7576], torque: 88, kp: 100, kd: 2, damping: 3}
  - {joint: left_knee_joint, range: [-0.0873, 2.8798], torque: 139, kp: 100, kd: 2, damping: 3}
  - {joint: left_ankle_pitch_joint, range: [-0.8727, 0.5236], torque: 50, kp: 40, kd: 2, damping: 2}
  - {joint: left_ankle_roll_joint, range: [-0.2618, 0.2618], torque: 50, kp: 40, kd: 2, damping: 2}
  - {joint: right_hip_pitch_joint, range: [-2.5307, 2.8798], torque: 88, kp: 100, kd: 2, damping: 3}
  - {joint: right_hip_roll_joint, range: [-2.9671, 0.5236], torque: 139, kp: 100, kd: 2, damping: 3}
  - {joint: right_hip_yaw_joint, range: [-2.7576, 2.7576], torque: 88, kp: 100, kd: 2, damping: 3}
  - {joint: right_knee_joint, range: [-0.0873, 2.8798], torque: 139, kp: 100, kd: 2, damping: 3}
  - {joint: right_ankle_pitch_joint, range: [-0.8727, 0.5236], torque: 50, kp: 40, kd: 2, damping: 2}
  - {joint: right_ankle_roll_joint, range: [-0.2618, 0.2618], torque: 50, kp: 40, kd: 2, damping: 2}
  - {joint: waist_yaw_joint, range: [-2.618, 2.618], torque: 88, kp: 300, kd: 3, damping: 3}
  - {joint: waist_roll_joint, range: [-0.52, 0.52], torque: 50, kp: 300, kd: 3, damping: 3}
  - {joint: waist_pitch_joint, range: [-0.52, 0.52], torque: 50, kp: 300, kd: 3, damping: 3}
  - {joint: left_shoulder_pitch_joint, range: [-3.0892, 2.6704], torque: 25, kp: 60, kd: 2, damping: 2}
  - {joint: left_shoulder_roll_joint, range: [-1.5882, 2.2515], torque: 25, kp: 60, kd: 2, damping: 2}
  - {joint: left_shoulder_yaw_joint, range: [-2.618, 2.618], torque: 25, kp: 60, kd: 2, damping: 2}
  - {joint: left_elbow_joint, range: [-1.0472, 2.0944], torque: 25, kp: 60, kd: 2, damping: 2}
  - {joint: left_wrist_roll_joint, range: [-1.9722, 1.9722], torque: 25, kp: 20, kd: 1, damping: 1}
  - {joint: left_wrist_pitch_joint, range: [-1.6144, 1.6144], torque: 5, kp: 20, kd: 1, damping: 1}
  - {joint: left_wrist_yaw_joint, range: [-1.6144, 1.6144], torque: 5, kp: 20, kd: 1, damping: 1}
  - {joint: right_shoulder_pitch_joint, range: [-3.0892, 2.6704], torque: 25, kp: 60, kd: 2, damping: 2}
  - {joint: right_shoulder_roll_joint, range: [-2.2515, 1.5882], torque: 25, kp: 60, kd: 2, damping: 2}
  - {joint: right_shoulder_yaw_joint, range: [-2.618, 2.618], torque: 25, kp: 60, kd: 2, damping: 2}
  - {joint: right_elbow_joint, range: [-1.0472, 2.0944], torque: 25, kp: 60, kd: 2, damping: 2}
  - {joint: right_wrist_roll_joint, range: [-1.9722, 1.9722], torque: 25, kp: 20, kd: 1, damping: 1}
  - {joint: right_wrist_pitch_joint, range: [-1.6144, 1.6144], torque: 5, kp: 20, kd: 1, damping: 1}
  - {joint: right_wrist_yaw_joint, range: [-1.6144, 1.6144], torque: 5, kp: 20, kd: 1, damping: 1}
