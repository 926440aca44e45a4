<mujoco model="quadruped">
  <!-- A 12 kg quadruped of primitives. Its parts collide with the ground, and not with each other. -->
  <compiler angle="radian"/>
  <option timestep="0.002" integrator="implicitfast"/>

  <default>
    <joint armature="0.01" damping="0.05"/>
    <geom contype="0" conaffinity="0" rgba="0.25 0.27 0.3 1"/>
    <motor ctrlrange="-24 24"/>
    <default class="hip">
      <joint axis="1 0 0" range="-0.8 0.8"/>
      <geom type="cylinder" size="0.04 0.025" zaxis="0 1 0" mass="0.6"/>
    </default>
    <default class="thigh">
      <joint axis="0 1 0" range="-1 3"/>
      <geom type="capsule" size="0.02" fromto="0 0 0 0 0 -0.21" mass="0.7" contype="1" rgba="0.75 0.77 0.8 1"/>
    </default>
    <default class="calf">
      <joint axis="0 1 0" range="-2.75 -0.6"/>
      <geom type="capsule" size="0.011" fromto="0 0 0 0 0 -0.21" mass="0.15"/>
    </default>
    <default class="foot">
      <geom type="sphere" size="0.022" pos="0 0 -0.21" mass="0.05" contype="1" rgba="0.1 0.1 0.1 1"/>
    </default>
  </default>

  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.75 0.83 0.92" rgb2="1 1 1" width="32" height="192"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.62 0.65 0.68" rgb2="0.72 0.75 0.78" width="64" height="64"/>
    <material name="tiles" texture="tiles" texuniform="true" texrepeat="2 2"/>
  </asset>

  <worldbody>
    <light directional="true" pos="0 0 3" dir="0.2 0.3 -1" castshadow="false"/>
    <geom name="floor" type="plane" size="0 0 0.05" material="tiles" rgba="1 1 1 1" conaffinity="1"/>
    <body name="trunk" pos="0 0 0.315">
      <freejoint/>
      <site name="imu"/>
      <geom name="trunk" type="box" size="0.2 0.06 0.05" mass="5.8" contype="1" rgba="0.9 0.45 0.1 1"/>
      <geom name="head" type="box" size="0.025 0.04 0.03" pos="0.225 0 0.015" mass="0.2"/>
      <body name="front_left_hip" pos="0.19 0.05 0">
        <joint name="front_left_hip" class="hip"/>
        <geom class="hip" pos="0 0.04 0"/>
        <body name="front_left_thigh" pos="0 0.085 0">
          <joint name="front_left_thigh" class="thigh"/>
          <geom class="thigh"/>
          <body name="front_left_calf" pos="0 0 -0.21">
            <joint name="front_left_calf" class="calf"/>
            <geom class="calf"/>
            <geom name="front_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="front_right_hip" pos="0.19 -0.05 0">
        <joint name="front_right_hip" class="hip"/>
        <geom class="hip" pos="0 -0.04 0"/>
        <body name="front_right_thigh" pos="0 -0.085 0">
          <joint name="front_right_thigh" class="thigh"/>
          <geom class="thigh"/>
          <body name="front_right_calf" pos="0 0 -0.21">
            <joint name="front_right_calf" class="calf"/>
            <geom class="calf"/>
            <geom name="front_right_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="rear_left_hip" pos="-0.19 0.05 0">
        <joint name="rear_left_hip" class="hip"/>
        <geom class="hip" pos="0 0.04 0"/>
        <body name="rear_left_thigh" pos="0 0.085 0">
          <joint name="rear_left_thigh" class="thigh"/>
          <geom class="thigh"/>
          <body name="rear_left_calf" pos="0 0 -0.21">
            <joint name="rear_left_calf" class="calf"/>
            <geom class="calf"/>
            <geom name="rear_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="rear_right_hip" pos="-0.19 -0.05 0">
        <joint name="rear_right_hip" class="hip"/>
        <geom class="hip" pos="0 -0.04 0"/>
        <body name="rear_right_thigh" pos="0 -0.085 0">
          <joint name="rear_right_thigh" class="thigh"/>
          <geom class="thigh"/>
          <body name="rear_right_calf" pos="0 0 -0.21">
            <joint name="rear_right_calf" class="calf"/>
            <geom class="calf"/>
            <geom name="rear_right_foot" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <motor name="front_left_hip" joint="front_left_hip"/>
    <motor name="front_left_thigh" joint="front_left_thigh"/>
    <motor name="front_left_calf" joint="front_left_calf"/>
    <motor name="front_right_hip" joint="front_right_hip"/>
    <motor name="front_right_thigh" joint="front_right_thigh"/>
    <motor name="front_right_calf" joint="front_right_calf"/>
    <motor name="rear_left_hip" joint="rear_left_hip"/>
    <motor name="rear_left_thigh" joint="rear_left_thigh"/>
    <motor name="rear_left_calf" joint="rear_left_calf"/>
    <motor name="rear_right_hip" joint="rear_right_hip"/>
    <motor name="rear_right_thigh" joint="rear_right_thigh"/>
    <motor name="rear_right_calf" joint="rear_right_calf"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 0 0.315  1 0 0 0  0 0.8 -1.6  0 0.8 -1.6  0 0.8 -1.6  0 0.8 -1.6"/>
    <key name="lie" qpos="0 0 0.112  1 0 0 0  0 1.35 -2.7  0 1.35 -2.7  0 1.35 -2.7  0 1.35 -2.7"/>
  </keyframe>
</mujoco>
