# Unitree Go2. docs/unitree.md explains the keys.
family: go
mode: 1
motors:
  - {joint: FR_hip_joint, range: [-1.0472, 1.0472], torque: 23.7, kp: 60, kd: 3, damping: 3, stand: 0, lie: 0}
  - {joint: FR_thigh_joint, range: [-1.5708, 3.4907], torque: 23.7, kp: 60, kd: 3, damping: 3, stand: 0.67, lie: 1.36}
  - {joint: FR_calf_joint, range: [-2.7227, -0.8378], torque: 45.43, kp: 60, kd: 3, damping: 3, stand: -1.3, lie: -2.65}
  - {joint: FL_hip_joint, range: [-1.0472, 1.0472], torque: 23.7, kp: 60, kd: 3, damping: 3, stand: 0, lie: 0}
  - {joint: FL_thigh_joint, range: [-1.5708, 3.4907], torque: 23.7, kp: 60, kd: 3, damping: 3, stand: 0.67, lie: 1.36}
  - {joint: FL_calf_joint, range: [-2.7227, -0.8378], torque: 45.43, kp: 60, kd: 3, damping: 3, stand: -1.3, lie: -2.65}
  - {joint: RR_hip_joint, range: [-1.0472, 1.0472], torque: 23.7, kp: 60, kd: 3, damping: 3, stand: 0, lie: -0.2}
  - {joint: RR_thigh_joint, range: [-0.5236, 4.5379], torque: 23.7, kp: 60, kd: 3, damping: 3, stand: 0.67, lie: 1.36}
  - {joint: RR_calf_joint, range: [-2.7227, -0.8378], torque: 45.43, kp: 60, kd: 3, damping: 3, stand: -1.3, lie: -2.65}
  - {joint: RL_hip_joint, range: [-1.0472, 1.0472], torque: 23.7, kp: 60, kd: 3, damping: 3, stand: 0, lie: 0.2}
  - {joint: RL_thigh_joint, range: [-0.5236, 4.5379], torque: 23.7, kp: 60, kd: 3, damping: 3, stand: 0.67, lie: 1.36}
  - {joint: RL_calf_joint, range: [-2.7227, -0.8378], torque: 45.43, kp: 60, kd: 3, damping: 3, stand: -1.3, lie: -2.65}
