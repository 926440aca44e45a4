# Unitree H1. docs/unitree.md explains the keys.
family: go
mode: 10
imu_beyond: torso_joint
motors:
  - {joint: right_hip_roll_joint, range: [-0.43, 0.43], torque: 200, kp: 200, kd: 5, damping: 5}
  - {joint: right_hip_pitch_joint, range: [-3.14, 2.53], torque: 200, kp: 200, kd: 5, damping: 5}
  - {joint: right_knee_joint, range: [-0.26, 2.05], torque: 300, kp: 200, kd: 5, damping: 5}
  - {joint: left_hip_roll_joint, range: [-0.43, 0.43], torque: 200, kp: 200, kd: 5, damping: 5}
  - {joint: left_hip_pitch_joint, range: [-3.14, 2.53], torque: 200, kp: 200, kd: 5, damping: 5}
  - {joint: left_knee_joint, range: [-0.26, 2.05], torque: 300, kp: 200, kd: 5, damping: 5}
  - {joint: torso_joint, range: [-2.35, 2.35], torque: 200, kp: 300, kd: 3, damping: 3}
  - {joint: left_hip_yaw_joint, range: [-0.43, 0.43], torque: 200, kp: 200, kd: 5, damping: 5}
  - {joint: right_hip_yaw_joint, range: [-0.43, 0.43], torque: 200, kp: 200, kd: 5, damping: 5}
  - null
  - {joint: left_ankle_joint, range: [-0.87, 0.52], torque: 40, kp: 40, kd: 2, damping: 2, mode: 1}
  - {joint: right_ankle_joint, range: [-0.87, 0.52], torque: 40, kp: 40, kd: 2, damping: 2, mode: 1}
  - {joint: right_shoulder_pitch_joint, range: [-2.87, 2.87], torque: 40, kp: 60, kd: 2, damping: 2, mode: 1}
  - {joint: right_shoulder_roll_joint, range: [-3.11, 0.34], torque: 40, kp: 60, kd: 2, damping: 2, mode: 1}
  - {joint: right_shoulder_yaw_joint, range: [-4.45, 1.3], torque: 18, kp: 60, kd: 2, damping: 2, mode: 1}
  - {joint: right_elbow_joint, range: [-1.25, 2.61], torque: 18, kp: 60, kd: 2, damping: 2, mode: 1}
  - {joint: left_shoulder_pitch_joint, range: [-2.87, 2.87], torque: 40, kp: 60, kd: 2, damping: 2, mode: 1}
  - {joint: left_shoulder_roll_joint, range: [-0.34, 3.11], torque: 40, kp: 60, kd: 2, damping: 2, mode: 1}
  - {joint: left_shoulder_yaw_joint, range: [-1.3, 4.45], torque: 18, kp: 60, kd: 2, damping: 2, mode: 1}
  - {joint: left_elbow_joint, range: [-1.25, 2.61], torque: 18, kp: 60, kd: 2, damping: 2, mode: 1}
