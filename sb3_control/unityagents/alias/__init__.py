"""With this folder on ``sys.path``, ``import unityagents`` finds our client."""
