import psutil
import pytest

from sb3_control.wrappers import UnityScene
from tests.players import make_player


@pytest.fixture
def launch(tmp_path):
    """Open scenes on mock players, and check that none of their processes is left."""
    scenes, before = [], set(psutil.Process().children())

    def open_scene(kind, quirks=None, **options):
        player = make_player(tmp_path, kind, **quirks or {})
        scenes.append(UnityScene(player, log_file=tmp_path / "player.log", **options))
        return scenes[-1]

    yield open_scene
    for scene in scenes:
        scene.close()
    assert set(psutil.Process().children()) <= before
