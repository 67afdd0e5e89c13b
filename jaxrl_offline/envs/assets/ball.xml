<!-- Maze2D's ball, which slides without friction. Its coordinates count from where it stands here. -->
<mujoco model="ball">
  <option timestep="0.01" gravity="0 0 0" iterations="20"/>
  <default>
    <geom condim="1"/>
    <joint type="slide" damping="1"/>
    <motor gear="100" ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <light pos="5 5 20" directional="true"/>
    <geom type="plane" size="20 20 0.1" contype="0" conaffinity="0" rgba="0.85 0.85 0.85 1"/>
    <body name="ball" pos="1.2 1.2 0.2">
      <geom size="0.1" density="1000" margin="0.002" rgba="0.1 0.3 0.9 1"/>
      <joint name="x" axis="1 0 0"/>
      <joint name="y" axis="0 1 0"/>
    </body>
  </worldbody>
  <actuator>
    <motor joint="x"/>
    <motor joint="y"/>
  </actuator>
</mujoco>
