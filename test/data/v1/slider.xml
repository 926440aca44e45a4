<mujoco><option timestep="0.005"/><worldbody><body pos="0 0 1">
<joint name="rail" type="slide" axis="1 0 0"/><geom size="0.05" mass="0.1"/>
</body></worldbody><actuator><motor joint="rail"/></actuator></mujoco>