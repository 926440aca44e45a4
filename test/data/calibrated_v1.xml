<mujoco model="sled">
  <!-- Version 1 of a calibrated model. Every later release must open it. -->
  <option timestep="0.002" integrator="implicitfast"/>

  <custom>
    <numeric name="thrust_rl_ros/version" size="1" data="1"/>
    <numeric name="thrust_rl_ros/delay" size="1" data="0.02"/>
    <numeric name="thrust_rl_ros/motor_strength" size="1" data="0.5"/>
  </custom>

  <worldbody>
    <body name="sled">
      <joint name="rail" type="slide" axis="1 0 0"/>
      <geom type="box" size="0.1 0.1 0.1" mass="2"/>
    </body>
  </worldbody>

  <actuator>
    <motor name="rail" joint="rail" ctrlrange="-10 10"/>
  </actuator>
</mujoco>
