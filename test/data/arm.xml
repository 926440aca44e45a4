<!-- A heavy arm with the reach and the motors of an industrial one, for the tests of a fixed robot. -->
<mujoco>
  <compiler angle="radian"/>
  <option timestep="0.002" integrator="implicitfast"/>
  <default>
    <joint axis="0 1 0" range="-3.1 3.1" armature="0.1" damping="0.5"/>
    <geom type="capsule" size="0.05" contype="0" conaffinity="0"/>
  </default>
  <worldbody>
    <body pos="0 0 1.5">
      <joint name="pan" axis="0 0 1"/>
      <geom fromto="0 0 -0.1 0 0 0" mass="7"/>
      <body>
        <joint name="shoulder"/>
        <geom fromto="0 0 0 0.6 0 0" mass="12"/>
        <body pos="0.6 0 0">
          <joint name="elbow"/>
          <geom fromto="0 0 0 0.6 0 0" mass="8"/>
          <site name="tool" pos="0.6 0 0"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="pan" ctrlrange="-330 330"/>
    <motor joint="shoulder" ctrlrange="-330 330"/>
    <motor joint="elbow" ctrlrange="-150 150"/>
  </actuator>
</mujoco>
