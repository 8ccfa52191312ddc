from . import agents as agents, callbacks as callbacks, unityagents as unityagents, wrappers as wrappers
from .api import (
    Exported as Exported,
    Run as Run,
    compare_runs as compare_runs,
    configure as configure,
    diagnose_run as diagnose_run,
    evaluate as evaluate,
    export_policy as export_policy,
    fit as fit,
    load_policy as load_policy,
    make_env as make_env,
    open_run as open_run,
    tune_settings as tune_settings,
)
from .config.schema import Config as Config
from .diagnosis.finished_run import Diagnosis as Diagnosis
from .errors import Diverged as Diverged, Interrupted as Interrupted, UserError as UserError
from .evaluation.episodes import Evaluation as Evaluation
from .policy.policy import Policy as Policy
from .report.write import Comparison as Comparison
from .search.tuning import Tuning as Tuning

__version__: str
