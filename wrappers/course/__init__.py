"""Implementation of the course's client, which users import from ``sb3_control.unityagents``."""
