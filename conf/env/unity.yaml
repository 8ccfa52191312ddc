# Any Unity build with vector sensors: give env.executable or env.editor.
name: unity
