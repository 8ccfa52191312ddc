import re

import hydra
import pytest
import yaml
from sb3_control.conf import job_name

from sb3_control import configure, open_run
from sb3_control.cli.entry import compose_command
from sb3_control.config import resources
from sb3_control.config.compose import list_choices
from sb3_control.config.fields import flatten
from sb3_control.config.resolve import parse
from sb3_control.config.schema import to_dict
from sb3_control.errors import UserError
from tests.helpers import ALGOS, ROOT, command, shell, tiny


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in list_choices("tuned") if "-" in name])
def test_tuned_settings_yield_to_overrides(name):
    choice = [f"{group}={value}" for group, value in zip(("algo", "env"), name.split("-"), strict=True)]
    choice += ["env.editor=true"] * name.endswith("unity")
    tuned = configure(*choice)
    written = flatten(yaml.safe_load((ROOT / f"conf/tuned/{name}.yaml").read_text()))
    written.pop("defaults", None)
    assert tuned.recipe == f"tuned/{name}"
    assert parse(to_dict(tuned)) == tuned
    assert written.items() <= flatten(to_dict(tuned)).items()
    assert configure(*choice, "algo.gamma=0.5").algo.gamma == 0.5


@pytest.mark.parametrize("algo", ALGOS)
def test_algo_file_is_plain_sb3(algo):
    values = compose_command("config", [f"algo={algo}", "experiment=none"])["algo"]
    if algo in ("ddpg", "td3", "d4pg"):
        del values["target_update_interval"]
    assert type(hydra.utils.instantiate(values, env="Pendulum-v1", _convert_="all")).__name__ == algo.upper()


@pytest.mark.parametrize("text", ["1e6", "1_000_000", "1000000"])
def test_integer_spellings_are_equal(text):
    assert repr(configure(f"algo.buffer_size={text}").algo.buffer_size) == "1000000"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("algo.buffer_size=1.5", "algo.buffer_size=1.5.*integer"),
        ("algo.learning_rat=1", "Did you mean algo.learning_rate"),
        ("learning_rate=1", "Did you mean algo.learning_rate"),
        ("+net.nrom=layer", "Did you mean net.norm"),
        ("algo=dppg", "Did you mean ddpg"),
        ("algo.gamma=nan", "finite"),
        ("algo.gamma=null", "needs a value"),
        ("episodes=true", "should be a number"),
        ("episodes=0", "greater than or equal to 1"),
        ("algo.policy_kwargs.net_arch=[64,0]", "net_arch"),
        ("seed=1,2", "Add -m"),
        ("seed=((", "Cannot read the argument"),
        ("seed=${nothing}", "nothing"),
        ("algo.n_epochs=3", "no algo.n_epochs"),
        ("+algo.seed=3", "Use seed"),
        ("algo=ppo noise.kind=ou", "PPO cannot honor noise.kind"),
        ("algo=ppo noise.sigma=0.3", "noise.sigma has no effect"),
        ("algo=sac optim.saturation_penalty=0.1", "no effect without algo=ddpg"),
        ("algo=ppo optim.saturation_penalty=0.1", "no effect without algo=ddpg"),
        ("algo=a2c replay.prioritized=true", "A2C cannot honor replay.prioritized"),
        ("algo=ppo net.norm=batch", "cannot honor net.norm=batch"),
        ("algo=ppo optim.max_grad_norm=1", "use algo.max_grad_norm"),
        ("net.norm_layers=[3]", "has 2 hidden layers"),
        ("net.action_layer=4", "has 2 hidden layers"),
        ("algo.train_freq=[1,episode] env.executable=absent", "algo.train_freq=1001"),
        ("env=pendulum features=derived", "Reacher only"),
        ("env=pendulum env.goal_size=2", "Reacher's"),
        ("env=pendulum env.max_episode_steps=10", "easier"),
        ("env=unity", "env.executable=PATH"),
        ("env.protocol=api4", "give env.executable"),
        ("algo.buffer_size=1e12", "GB of memory"),
        ("env.num_agents=1e10 algo=ppo", "GB of memory"),
        ("algo.policy_kwargs.n_critics=100000", "n_critics"),
        ("algo=tqc algo.policy_kwargs.n_quantiles=1000000", "GB of memory"),
        ("env.recent_lives=99999999999999999999", "recent_lives"),
        ("algo=ppo algo.clip_range=1e300", "clip_range"),
        ("env.executable=absent", "no Unity player"),
        ("env=CartPole-v1", "continuous actions"),
        ("resume=absent", "no directory"),
        ("init_from=.", "not a run directory"),
    ],
)
def test_mistake_is_reported_without_files(overrides, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        command(*overrides.split())
    assert not list(tmp_path.iterdir())


def test_mistake_skips_torch_and_traceback(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    status, output = shell("algo.tau=2", cwd=tmp_path)
    assert status == 1
    assert not re.search(r"\| +(torch|numba|wandb)$", output, re.M)
    lines = [line for line in output.splitlines() if not line.startswith("import time")]
    assert lines == ["Error: algo.tau=2: should be less than or equal to 1."]


@pytest.mark.parametrize(
    "text", [b"a: [1", b"a: 1\na: 2", b"# caf\xe9", b"- 1", b"# @package _global_\nalgo: 3"]
)
def test_broken_yaml_gives_short_error(text, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_bytes(text)
    with pytest.raises(UserError) as error:
        configure("experiment=mine", config_dir=tmp_path)
    assert len(str(error.value)) < 500


def experiment(folder, text, encoding="utf-8"):
    (folder / "experiment").mkdir(exist_ok=True)
    (folder / "experiment/mine.yaml").write_text(text, encoding)
    return configure("experiment=mine", config_dir=folder)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (
            "---\n# @package _global_\ndefaults: [override /algo: ppo]\nseed: 010\nalgo: {gamma: 5e-1}",
            "utf-8",
        ),
        (
            "defaults:\n- override /algo: ppo\nseed: 10\nalgo.gamma: .5\nalgo:\nwandb:\n  tags:\nnet:",
            "utf-8-sig",
        ),
        ("# mine\r\ndefaults: [override /algo: ppo]\r\nseed: 10\r\nalgo:\r\n  gamma: 0.5\r\n", "utf-16"),
    ],
)
def test_experiment_accepts_loose_yaml(tmp_path, text, encoding):
    expected = configure("experiment=none", "algo=ppo", "seed=10", "algo.gamma=0.5")
    assert experiment(tmp_path, text, encoding) == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", ["1.10", "12:30", "007", "no", "2024-02-30", "1e3"])
def test_names_in_files_stay_text(tmp_path, name):
    config = experiment(tmp_path, f"wandb:\n  name: {name}\n  tags:\n  - {name}\nenv.name: {name}")
    assert (config.wandb.name, config.wandb.tags, config.env.name) == (name, [name], name)
    assert configure(f"wandb.tags=[{name},b]").wandb.tags == [name, "b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("algo: ppo", r"defaults: \[override /algo: ppo\]"),
        ("algo.gamma: 0.5\nalgo: {gamma: 0.6}", "algo.gamma is given twice"),
        ("algo:\n\tgamma: 0.5", "line 2.*not tabs"),
        ("episodes: 12:30", "12:30"),
        ("a: &a [*a]", "refers to itself"),
    ],
)
def test_invalid_experiment_is_explained(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        experiment(tmp_path, text)


def test_python_syntax_is_accepted():
    typed = ["algo=ppo", "--algo.target_kl=None", "algo.policy_kwargs.net_arch={'pi': [8], 'vf': [4]}"]
    config = configure(*typed, "wandb.name=None", "optim.plateau={'score': None}")
    assert (config.algo.target_kl, config.widths[0], config.wandb.name) == (None, [8], "None")
    assert config.optim.plateau.score is None
    assert configure("algo.train_freq=(2, 'step')").algo.train_freq == (2, "step")


@pytest.mark.parametrize("name", ["007", "a b/c=d,(e)", "it's", "${oc.env:HOME}", "C:\\runs\\", "é"])
def test_paths_and_names_stay_text(name):
    assert configure(f"wandb.name={name}").wandb.name == name


def test_job_names_are_readable_and_distinct():
    assert job_name("+algo.x=[64,64],seed=1") == "algo.x-64_64_seed-1"
    names = {job_name(f"env.executable={path}") for path in ("../a/b", "../a b", "x" * 300, "x" * 301)}
    assert len(names) == 4
    assert all("/" not in name and len(name) < 120 for name in names)


@pytest.mark.slow
@pytest.mark.parametrize(("cores", "threads"), [(1, 1), (2, 1), (8, 4), (64, 8)])
def test_threads_follow_cores_and_size(monkeypatch, cores, threads):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(cores), raising=False)
    assert resources.thread_count(configure("experiment=ddpg_big_batch")) == threads
    assert resources.thread_count(configure("algo=ppo", "env=crawler")) == 1


def test_threads_are_shared_between_jobs():
    large = configure("experiment=ddpg_big_batch")
    assert resources.thread_count(configure()) == resources.thread_count(large, 64) == 1
    assert resources.wants_gpu(large)
    assert not resources.wants_gpu(configure())


def test_cameras_want_a_gpu():
    assert resources.wants_gpu(configure("algo=ppo"), pixels=84 * 84 * 3)
    assert not resources.wants_gpu(configure("algo=ppo"), pixels=20 * 20)


PUBLISHED = {
    "ddpg_paper": {
        "algo": {"learning_rate": 4e-4, "batch_size": 128, "buffer_size": 10**6, "tau": 1e-3},
        "algo.policy_kwargs.net_arch": [400, 300],
        "net": {"norm": "batch", "norm_layers": [1], "action_layer": 2},
        "optim.critic_learning_rate": 4e-3,
    },
    "ddpg_big_batch": {
        "algo": {
            "learning_rate": 1e-3,
            "batch_size": 2560,
            "buffer_size": 10**5,
            "tau": 1e-3,
            "train_freq": 1,
        },
        "algo.policy_kwargs.net_arch": [400, 300],
        "net": {"norm": "batch", "norm_layers": [1], "norm_position": "after"},
        "noise": {"kind": "ou", "sigma": 0.1},
        "optim.critic_learning_rate": 1e-3,
    },
    "ddpg_sparse_updates": {
        "algo": {
            "learning_rate": 1e-3,
            "batch_size": 1024,
            "buffer_size": 10**6,
            "tau": 1e-3,
            "train_freq": 10,
        },
        "algo.policy_kwargs.net_arch": [128, 256],
        "net": {"norm": "batch", "norm_position": "before"},
        "optim.critic_learning_rate": 1e-4,
    },
    "ddpg_single_arm": {
        "algo": {"learning_rate": 2e-3, "batch_size": 128, "tau": 1e-3, "target_update_interval": 20},
        "algo.policy_kwargs.net_arch": [256, 128, 64],
        "net": {"init": "fan_in", "last_layer_bound": 3e-3, "action_layer": 2, "norm": "none"},
        "optim": {"critic_learning_rate": 1e-4, "critic_weight_decay": 1e-4},
        "env.num_agents": 1,
        "replay.agents_per_step": 10,
    },
    "ddpg_fast_targets": {
        "algo": {
            "learning_rate": 5e-4,
            "batch_size": 64,
            "buffer_size": 10**5,
            "tau": 0.1,
            "target_update_interval": 5,
        },
        "optim": {"critic_learning_rate": 5e-4, "critic_weight_decay": 1e-4},
        "noise": {"kind": "ou", "theta": 0.15, "sigma": 0.1},
        "net.action_layer": 2,
    },
    "a2c_gae": {
        "algo": {"gae_lambda": 0.95, "n_steps": 5, "learning_rate": 3e-4, "ent_coef": 0.001, "vf_coef": 1},
        "net.activation": "leaky_relu",
        "env": {"name": "crawler", "max_episode_steps": 1000},
    },
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_recipe_is_unchanged(name):
    config = configure(f"experiment={name}")
    untouched = {"features": "raw", "reward_scale": 1, "normalize.obs": False, "optim.plateau.score": None}
    expected, actual = flatten(PUBLISHED[name]) | untouched | {"algo.gamma": 0.99}, flatten(to_dict(config))
    assert {key: actual[key] for key in expected} == expected
    assert config.algo.name == name.split("_")[0]
    if decay := {"ddpg_big_batch": 0.99995, "ddpg_fast_targets": 0.9999}.get(name):
        assert config.noise.schedule.factor(20 * 10_000) == pytest.approx(decay**10_000, rel=1e-4)


def test_config_dir_with_equals_sign(tmp_path):
    folder = tmp_path / "seed=3"
    (folder / "experiment").mkdir(parents=True)
    (folder / "experiment/mine.yaml").write_text("# @package _global_\nseed: 7")
    for index, flags in enumerate((["--config-dir", folder], [f"--config-dir={folder}"])):
        run = tmp_path / str(index)
        command(*tiny(), *flags, "experiment=mine", "episodes=1", f"hydra.run.dir={run}")
        assert open_run(run).config()["seed"] == 7
        assert compose_command("tune", [*map(str, flags), "experiment=mine"])["seed"] == 7


@pytest.mark.parametrize(
    ("settings", "normalizes"),
    [([], True), (["net.memory=8"], False), (["net.memory=8", "algo.normalize_advantage=true"], True)],
)
def test_memory_disables_advantage_normalization(settings, normalizes):
    assert configure("algo=ppo", "env=CartPole-v1", *settings).algo.normalize_advantage is normalizes
