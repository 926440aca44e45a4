<mujoco model="cart_pole">
  <!-- A cart on a rail with a free pole. It has two encoders, one motor and no IMU. -->
  <compiler angle="radian"/>
  <option timestep="0.002" integrator="implicitfast"/>

  <default>
    <geom contype="0" conaffinity="0"/>
  </default>

  <worldbody>
    <light directional="true" pos="0 -2 3" dir="0 0.6 -1"/>
    <geom name="rail" type="capsule" size="0.015" fromto="-1.6 0 1 1.6 0 1" rgba="0.6 0.6 0.65 1"/>
    <body name="cart" pos="0 0 1">
      <joint name="slider" type="slide" axis="1 0 0" range="-1.5 1.5" damping="0.1"/>
      <geom type="box" size="0.1 0.06 0.04" mass="1" rgba="0.25 0.27 0.3 1"/>
      <body name="pole">
        <joint name="hinge" axis="0 1 0" damping="0.002"/>
        <geom type="capsule" size="0.012" fromto="0 0 0 0 0 0.8" mass="0.15" rgba="0.9 0.45 0.1 1"/>
      </body>
    </body>
  </worldbody>

  <actuator>
    <motor name="slider" joint="slider" ctrlrange="-15 15"/>
  </actuator>

  <keyframe>
    <!-- The pole leans, so that it falls unless something balances it. -->
    <key name="home" qpos="0 0.03"/>
  </keyframe>
</mujoco>
