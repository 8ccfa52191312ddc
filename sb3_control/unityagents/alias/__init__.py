"""Folder that ``install`` adds to ``sys.path``, so that ``import unityagents`` finds our client."""
