# Any Unity build with vector observations and continuous actions: give env.executable or env.editor.
name: unity
