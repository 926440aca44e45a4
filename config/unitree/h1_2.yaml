# Unitree H1-2. docs/unitree.md explains the keys.
family: hg
mode: 1
imu_beyond: torso_joint
motors:
  - {joint: left_hip_yaw_joint, range: [-0.43, 0.43], torque: 200, kp: 200, kd: 5, damping: 5}
  - {joint: left_hip_pitch_joint, range: [-3.14, 2.5], torque: 200, kp: 200, kd: 5, damping: 5}
  - {joint: left_hip_roll_joint, range: [-0.43, 3.14], torque: 200, kp: 200, kd: 5, damping: 5}
  - {joint: left_knee_joint, range: [-0.12, 2.19], torque: 300, kp: 200, kd: 5, damping: 5}
  - {joint: left_ankle_pitch_joint, range: [-0.8973, 0.5236], torque: 60, kp: 40, kd: 2, damping: 2}
  - {joint: left_ankle_roll_joint, range: [-0.2618, 0.2618], torque: 40, kp: 40, kd: 2, damping: 2}
  - {joint: right_hip_yaw_joint, range: [-0.43, 0.43], torque: 200, kp: 200, kd: 5, damping: 5}
  - {joint: right_hip_pitch_joint, range: [-3.14, 2.5], torque: 200, kp: 200, kd: 5, damping: 5}
  - {joint: right_hip_roll_joint, range: [-3.14, 0.43], torque: 200, kp: 200, kd: 5, damping: 5}
  - {joint: right_knee_joint, range: [-0.12, 2.19], torque: 300, kp: 200, kd: 5, damping: 5}
  - {joint: right_ankle_pitch_joint, range: [-0.8973, 0.5236], torque: 60, kp: 40, kd: 2, damping: 2}
  - {joint: right_ankle_roll_joint, range: [-0.2618, 0.2618], torque: 40, kp: 40, kd: 2, damping: 2}
  - {joint: torso_joint, range: [-2.35, 2.35], torque: 200, kp: 300, kd: 3, damping: 3}
  - {joint: left_shoulder_pitch_joint, range: [-3.14, 1.57], torque: 40, kp: 60, kd: 2, damping: 2}
  - {joint: left_shoulder_roll_joint, range: [-0.38, 3.4], torque: 40, kp: 60, kd: 2, damping: 2}
  - {joint: left_shoulder_yaw_joint, range: [-2.66, 3.01], torque: 18, kp: 60, kd: 2, damping: 2}
  - {joint: left_elbow_joint, range: [-0.95, 3.18], torque: 18, kp: 60, kd: 2, damping: 2}
  - {joint: left_wrist_roll_joint, range: [-3.01, 2.75], torque: 19, kp: 20, kd: 1, damping: 1}
  - {joint: left_wrist_pitch_joint, range: [-0.4625, 0.4625], torque: 19, kp: 20, kd: 1, damping: 1}
  - {joint: left_wrist_yaw_joint, range: [-1.27, 1.27], torque: 19, kp: 20, kd: 1, damping: 1}
  - {joint: right_shoulder_pitch_joint, range: [-3.14, 1.57], torque: 40, kp: 60, kd: 2, damping: 2}
  - {joint: right_shoulder_roll_joint, range: [-3.4, 0.38], torque: 40, kp: 60, kd: 2, damping: 2}
  - {joint: right_shoulder_yaw_joint, range: [-3.01, 2.66], torque: 18, kp: 60, kd: 2, damping: 2}
  - {joint: right_elbow_joint, range: [-0.95, 3.18], torque: 18, kp: 60, kd: 2, damping: 2}
  - {joint: right_wrist_roll_joint, range: [-2.75, 3.01], torque: 19, kp: 20, kd: 1, damping: 1}
  - {joint: right_wrist_pitch_joint, range: [-0.4625, 0.4625], torque: 19, kp: 20, kd: 1, damping: 1}
  - {joint: right_wrist_yaw_joint, range: [-1.27, 1.27], torque: 19, kp: 20, kd: 1, damping: 1}
