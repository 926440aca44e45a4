# Unitree B2. docs/unitree.md explains the keys.
family: go
mode: 10
motors:
  - {joint: FR_hip_joint, range: [-0.87, 0.87], torque: 200, kp: 400, kd: 8, damping: 10, stand: 0, lie: 0}
  - {joint: FR_thigh_joint, range: [-0.94, 4.69], torque: 200, kp: 400, kd: 8, damping: 10, stand: 0.67, lie: 1.36}
  - {joint: FR_calf_joint, range: [-2.82, -0.43], torque: 320, kp: 400, kd: 8, damping: 10, stand: -1.3, lie: -2.65}
  - {joint: FL_hip_joint, range: [-0.87, 0.87], torque: 200, kp: 400, kd: 8, damping: 10, stand: 0, lie: 0}
  - {joint: FL_thigh_joint, range: [-0.94, 4.69], torque: 200, kp: 400, kd: 8, damping: 10, stand: 0.67, lie: 1.36}
  - {joint: FL_calf_joint, range: [-2.82, -0.43], torque: 320, kp: 400, kd: 8, damping: 10, stand: -1.3, lie: -2.65}
  - {joint: RR_hip_joint, range: [-0.87, 0.87], torque: 200, kp: 400, kd: 8, damping: 10, stand: 0, lie: -0.2}
  - {joint: RR_thigh_joint, range: [-0.94, 4.69], torque: 200, kp: 400, kd: 8, damping: 10, stand: 0.67, lie: 1.36}
  - {joint: RR_calf_joint, range: [-2.82, -0.43], torque: 320, kp: 400, kd: 8, damping: 10, stand: -1.3, lie: -2.65}
  - {joint: RL_hip_joint, range: [-0.87, 0.87], torque: 200, kp: 400, kd: 8, damping: 10, stand: 0, lie: 0.2}
  - {joint: RL_thigh_joint, range: [-0.94, 4.69], torque: 200, kp: 400, kd: 8, damping: 10, stand: 0.67, lie: 1.36}
  - {joint: RL_calf_joint, range: [-2.82, -0.43], torque: 320, kp: 400, kd: 8, damping: 10, stand: -1.3, lie: -2.65}
