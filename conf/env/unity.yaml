# Any Unity scene: give env.executable or env.editor.
name: unity
