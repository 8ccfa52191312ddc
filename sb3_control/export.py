"""Export a trained policy, with its features and normaliser inside: raw observations in, actions out.

python -m sb3_control.export run_dir=DIR out=FILE.onnx
python -m sb3_control.export run_dir=DIR out=FILE.zip
"""

import importlib.util
from pathlib import Path

import numpy as np

from . import cli, files
from .command_schema import Export
from .errors import UserError
from .options import Tree
from .policies import Array, onnx_policy, trusted_config
from .runs import Run

TOLERANCE = 1e-5
PROBES = 1000


def main(arguments: list[str]) -> None:
    options = cli.options("export", Export, arguments)
    if not (options.run_dir and options.out):
        raise UserError("Give run_dir=DIR and out=FILE.onnx or out=FILE.zip.")
    out = Path(options.out).expanduser()
    error = export(Run(options.run_dir), out, options.checkpoint, options.trust)
    print(f"Wrote {out}. On {PROBES:,} observations, its actions are within {error:.1g} of the policy's.")


def export(run: Run, out: Path, checkpoint: str = "best", trust: bool = False) -> float:
    """Write ``out`` only if it acts as the policy does. Return the largest difference found."""
    as_onnx = out.suffix.lower() == ".onnx"
    if not as_onnx and out.suffix.lower() != ".zip":
        raise UserError(f"out={out} must end in .onnx or .zip.")
    if as_onnx and not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise UserError('ONNX needs `pip install ".[onnx]"`, run in the checkout.')
    files.check_writable(out)
    config, saved = trusted_config(run, trust), run.policy(checkpoint)
    from . import agents

    model = agents.load_model(config, saved)
    obs = _probes(saved)
    with files.replacing(out) as partial:
        if as_onnx:
            agents.write_onnx(model, partial)
            exported = onnx_policy(partial)
            actions = np.concatenate([exported.act(obs[:1]), exported.act(obs[1:])])
        else:
            model.save(partial)
            actions = type(model).load(partial, device="cpu").predict(obs, deterministic=True)[0]
        error = float(np.abs(actions - model.predict(obs, deterministic=True)[0]).max())
        if not error <= agents.rounding_error(model, obs) * 4 + TOLERANCE:
            raise UserError(
                f"The exported actions differ from the policy's by {error:.2g}, so {out} was not written."
            )
    return error


def _probes(saved: Tree) -> Array:
    """Observations of the usual size, and a tenth of them far beyond it."""
    size, rng = saved["observation_size"], np.random.default_rng(0)
    moments = (
        saved["normalizer"]["obs"] if saved["normalizer"] else {"mean": np.zeros(size), "var": np.ones(size)}
    )
    obs = moments["mean"][:size] + np.sqrt(moments["var"][:size]) * rng.normal(size=(PROBES, size))
    obs[::10] *= 10 ** rng.uniform(0, 4, (PROBES // 10, 1))
    obs[-1] = 0
    return np.asarray(obs, np.float32)


if __name__ == "__main__":
    cli.run(main, Export, __doc__)
