<mujoco model="cart_pole">
  <!-- Fixed to the world, with a passive joint and a position servo of its own. -->
  <option timestep="0.01"/>
  <worldbody>
    <body name="cart" pos="0 0 1">
      <joint name="rail" type="slide" axis="1 0 0" range="-2 2"/>
      <geom type="box" size="0.1 0.05 0.05" mass="1"/>
      <body name="pole">
        <joint name="hinge" axis="0 1 0"/>
        <geom type="capsule" fromto="0 0 0 0 0 -0.5" size="0.01" mass="0.0001"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="rail" kp="1000" ctrlrange="-2 2" forcerange="-30 30"/>
  </actuator>
  <keyframe>
    <key name="aside" qpos="1 0"/>
    <key name="home" qpos="0.25 0"/>
  </keyframe>
</mujoco>
