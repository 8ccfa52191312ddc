"""A folder for ``sys.path``, in which ``import unityagents`` finds our client."""
