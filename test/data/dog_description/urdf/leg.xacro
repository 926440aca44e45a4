<robot xmlns:xacro="http://www.ros.org/wiki/xacro">
  <xacro:macro name="mass" params="kg z:=0 i">
    <inertial>
      <origin xyz="0 0 ${z}"/><mass value="${kg}"/><inertia ixx="${i}" iyy="${i}" izz="${i}" ixy="0" ixz="0" iyz="0"/>
    </inertial>
  </xacro:macro>
  <xacro:macro name="hinge" params="name parent xyz axis lower upper">
    <joint name="${name}_joint" type="revolute">
      <parent link="${parent}"/><child link="${name}"/><origin xyz="${xyz}"/><axis xyz="${axis}"/>
      <limit lower="${lower}" upper="${upper}" effort="23.7" velocity="30"/>
    </joint>
  </xacro:macro>
  <xacro:macro name="leg" params="name x y">
    <xacro:hinge name="${name}_hip" parent="base" xyz="${0.19 * x} ${0.05 * y} 0" axis="1 0 0" lower="-0.8" upper="0.8"/>
    <link name="${name}_hip"><xacro:mass kg="0.6" i="0.0004"/></link>
    <xacro:hinge name="${name}_thigh" parent="${name}_hip" xyz="0 ${0.085 * y} 0" axis="0 1 0" lower="-1" upper="3"/>
    <link name="${name}_thigh"><xacro:mass kg="0.7" z="-0.1" i="0.003"/></link>
    <xacro:hinge name="${name}_calf" parent="${name}_thigh" xyz="0 0 -0.21" axis="0 1 0" lower="-2.75" upper="-0.6"/>
    <link name="${name}_calf"><xacro:mass kg="0.15" z="-0.1" i="0.0006"/></link>
    <joint name="${name}_foot_joint" type="fixed">
      <parent link="${name}_calf"/><child link="${name}_foot"/><origin xyz="0 0 -0.21"/>
    </joint>
    <link name="${name}_foot">
      <xacro:mass kg="0.05" i="0.00001"/>
      <collision><geometry><sphere radius="0.022"/></geometry></collision>
    </link>
  </xacro:macro>
</robot>
