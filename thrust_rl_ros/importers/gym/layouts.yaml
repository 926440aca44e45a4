# layouts.py explains the keys. Each entry states what the maker's own deployment program does.

orders:
  gyro_first: ["linear_velocity?", angular_velocity, projected_gravity, command, joints, "gait_phase?"]
  command_first: [command, "linear_velocity?", angular_velocity, projected_gravity, joints, "gait_phase?"]
  command_last: ["linear_velocity?", angular_velocity, projected_gravity, joints, command, "gait_phase?"]
  euler_last: ["gait_phase?", command, joints, angular_velocity, euler_angles]
  clock_before_joints: ["linear_velocity?", angular_velocity, projected_gravity, command, gait_phase, joints]
  gravity_first: [projected_gravity, angular_velocity, command, "gait_phase?", joints]
  clock_first: [gait_phase, command, angular_velocity, projected_gravity, joints]
  gravity_last: ["gait_phase?", command, joints, angular_velocity, projected_gravity]
  gyro_and_euler: [angular_velocity, euler_angles, command, joints, "gait_phase?"]
  command_and_euler: ["gait_phase?", command, angular_velocity, euler_angles, joints]
  no_gyro: [projected_gravity, command, joints, "gait_phase?"]

layouts:
  booster_gym:
    keys: [common.default_qpos, policy.gait_frequency, policy.normalization.gravity]
    passed_over: [mech.*]
    driven: last
    observation:
      - projected_gravity
      - angular_velocity
      - command
      - {term: gait_phase, params: {layout: cos_sin, standing_below: 1.0e-5}}
      - joints
    contract: {action: {low_pass: 0.008}, command_limits: [-1, 1]}
    note: Booster's program also ramps the command, and drives the parallel ankles by torque.

  berkeley_humanoid_lite:
    keys: [policy_checkpoint_path, policy_dt, action_indices]
    settings: &unscaled {ang_vel_scale: 1, dof_vel_scale: 1, cmd_scale: 1}
    passed_over: [history_length, cutoff_freq, command_velocity, default_base_position]
    observation: [command, angular_velocity, projected_gravity, joints]
    contract: {history: {layout: frame_major, fill: zeros}, command_limits: [[-0.5, 0.5], [-0.25, 0.25], [-1, 1]]}
    note: The command's limits are those of the biped's training.

  holosoma_g1: &holosoma
    keys: [dof_names, kp, kd]
    joint: left_hip_pitch_joint
    settings:
      <<: &holosoma_scales {policy_dt: 0.02, action_scale: 0.25, ang_vel_scale: 0.25, dof_vel_scale: 0.05, cmd_scale: 1}
      default_angles:
        {_joint: 0, hip_pitch: -0.312, knee: 0.669, ankle_pitch: -0.363, shoulder_pitch: 0.2, elbow: 0.6,
         left_shoulder_roll: 0.2, right_shoulder_roll: -0.2}
    observation:
      - {term: last_action}
      - angular_velocity
      - {term: command, params: {indices: [2, 0, 1]}}
      - term: gait_phase
        name: cosines
        params:
          <<: &holosoma_clock {period: 1, offsets: [0, 0.5], first_step: 1, standing_below: 0.01, standing_value: [0, 0, -1, -1]}
          indices: [2, 3]
      - joint_position
      - joint_velocity
      - projected_gravity
      - {term: gait_phase, name: sines, params: {<<: *holosoma_clock, indices: [0, 1]}}

  holosoma_t1:
    <<: *holosoma
    joint: Left_Hip_Pitch
    settings:
      <<: *holosoma_scales
      ang_vel_scale: 1
      dof_vel_scale: 0.1
      default_angles:
        {"": 0, Hip_Pitch: -0.2, Knee: 0.4, Ankle_Pitch: -0.25, Shoulder_Pitch: 0.2, Left_Shoulder_Roll: -1.35,
         Right_Shoulder_Roll: 1.35, Left_Elbow_Yaw: -0.5, Right_Elbow_Yaw: 0.5}

  limx_point_foot:
    keys: [PointfootCfg.size.encoder_output_size]
    joint: knee_L_Joint
    passed_over: [.*user_cmd_scales.*, .*encoder_output_size]
    observation:
      - encoder_output
      - angular_velocity
      - projected_gravity
      - joints
      - &limx_clock {term: gait_phase, params: {period: 0.5, first_step: 1}}
      - &limx_gait {term: constant, params: {value: [2, 0.5, 0.5, 0.1]}}
      - command
      - {term: angular_velocity, input: encoder}
      - {term: projected_gravity, input: encoder}
      - {term: joints, input: encoder}
      - {<<: *limx_clock, input: encoder}
      - {<<: *limx_gait, input: encoder}
    contract: {encoder: encoder.onnx, history: {layout: frame_major}}

  agibot_x1:
    keys: [control_frequecy, controllers.pd_zero.init_state]
    passed_over: [robot_states.*, controllers.pd_.*, .*lpf_conf.*, joint_list, use_sim_handles, .ub_.*_name]
    held: [controllers.pd_zero, controllers.pd_stand]
    observation:
      - {term: gait_phase, params: {standing_value: [0, 1]}}
      - command
      - joints
      - angular_velocity
      - euler_angles
    contract: {history: {layout: frame_major}, action: {low_pass: 0.014}}
    note: The filter on the targets lags as much as AgiBot's, which is of second order and filters the ankles' torque.

  mjswan:
    keys: [obs_config, policy_joint_names]
    settings: {policy_dt: 0.02}
    passed_over: [onnx.meta.*]

  lite3:
    checkout: run_policy/lite3_test_policy_runner_onnx.cpp
    network: policy/ppo/policy.onnx
    settings:
      policy_dt: 0.012
      joint_names:
        [FL_HipX_joint, FL_HipY_joint, FL_Knee_joint, FR_HipX_joint, FR_HipY_joint, FR_Knee_joint,
         HL_HipX_joint, HL_HipY_joint, HL_Knee_joint, HR_HipX_joint, HR_HipY_joint, HR_Knee_joint]
      default_angles: {HipX: 0, HipY: -0.65, Knee: 1.3}
      kp: 30
      kd: 1
      action_scale: {_joint: 0.25, HipX: 0.125}
      ang_vel_scale: 0.25
      dof_vel_scale: 0.05
      cmd_scale: 1
      max_cmd: 0.8
    observation: [angular_velocity, projected_gravity, command, joints]

  tienkung_walk:
    checkout: legged_lab/assets/tienkung2_lite
    network: Exported_policy/walk.pt
    settings:
      <<: *unscaled
      policy_dt: 0.02
      policy_joint_names:
        [hip_roll_l_joint, hip_roll_r_joint, shoulder_pitch_l_joint, shoulder_pitch_r_joint, hip_pitch_l_joint,
         hip_pitch_r_joint, shoulder_roll_l_joint, shoulder_roll_r_joint, hip_yaw_l_joint, hip_yaw_r_joint,
         shoulder_yaw_l_joint, shoulder_yaw_r_joint, knee_pitch_l_joint, knee_pitch_r_joint, elbow_pitch_l_joint,
         elbow_pitch_r_joint, ankle_pitch_l_joint, ankle_pitch_r_joint, ankle_roll_l_joint, ankle_roll_r_joint]
      default_angles:
        {_joint: 0, hip_pitch: -0.5, knee: 1, ankle_pitch: -0.5, shoulder_roll_l: 0.1, shoulder_roll_r: -0.1, elbow: -0.3}
      kp: {_joint: 10, hip: 700, hip_yaw: 500, knee: 700, ankle_pitch: 30, ankle_roll: 16.8, shoulder_pitch: 60, shoulder_roll: 20}
      kd: {_joint: 1, hip: 10, hip_yaw: 5, knee: 10, ankle_pitch: 2.5, ankle_roll: 1.4, shoulder_pitch: 3, shoulder_roll: 1.5}
      torque_limits: {_joint: 52.5, hip: 180, hip_pitch: 300, knee: 300, ankle_pitch: 60, ankle_roll: 30}
      action_scale: 0.25
      clip_actions: 100
      clip_obs: 100
    observation:
      - angular_velocity
      - projected_gravity
      - command
      - joints
      - {term: gait_phase, params: {period: 0.85, offsets: [0.38, 0.88]}}
      - {term: constant, params: {value: [0.38, 0.38]}}
    contract: {history: {layout: frame_major, fill: zeros}, command_limits: [[-0.6, 1], [-0.5, 0.5], [-1.57, 1.57]]}
