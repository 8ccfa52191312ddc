"""This module turns ``environment_parameters`` into our reset parameters and lessons."""

from ..config.tree import Tree, validate
from ..errors import UserError
from .reading import TrainerFile
from .settings import Constant, Curriculum, Gaussian, Lesson, MultiRange, Sampler, Uniform


def parameters_of(file: TrainerFile) -> Tree:
    plain: Tree = {}
    lessons: Tree = {}
    for name, given in (file.options.environment_parameters or {}).items():
        place = f"environment_parameters.{name}."
        if not (isinstance(given, dict) and "curriculum" in given):
            plain[name] = _value(given, place)
            continue
        listed = validate(Curriculum, given, place).curriculum
        own = [
            _lesson(each, f"{place}curriculum.{k}.", file, k == len(listed) - 1)
            for k, each in enumerate(listed)
        ]
        if len(own) > 1:
            lessons[name] = own
        else:
            plain[name] = own[0]["value"]
    return {"env.reset_parameters": plain, "env.lessons": lessons}


def _value(given: object, place: str) -> object:
    if not isinstance(given, dict):
        return validate(Constant, {"value": given}, place).value
    sampler, place = validate(Sampler, given, place), f"{place}sampler_parameters."
    match sampler.sampler_type:
        case "constant":
            return validate(Constant, sampler.sampler_parameters, place).value
        case "uniform":
            uniform = validate(Uniform, sampler.sampler_parameters, place)
            return [uniform.min_value, uniform.max_value]
        case "gaussian":
            gaussian = validate(Gaussian, sampler.sampler_parameters, place)
            return {"mean": gaussian.mean, "std": gaussian.st_dev}
    return validate(MultiRange, sampler.sampler_parameters, place).intervals


def _lesson(given: object, place: str, file: TrainerFile, is_last: bool) -> Tree:
    if not isinstance(given, dict):
        raise UserError(f"{place[:-1]} needs a name and a value.")
    lesson = validate(Lesson, given, place)
    values: Tree = {"name": lesson.name, "value": _value(lesson.value, f"{place}value.")}
    if is_last:
        return values
    if not (criteria := lesson.completion_criteria):
        raise UserError(f"{place}completion_criteria is missing, though a lesson follows.")
    values |= criteria.model_dump()
    most_steps = file.trainer_of(criteria.behavior).max_steps
    if criteria.measure == "progress":
        if not 0 <= criteria.threshold <= 1:
            raise UserError(
                f"{place}completion_criteria: a threshold of progress is a share of max_steps, from 0 to 1."
            )
        values |= {"measure": "env_steps", "threshold": criteria.threshold * most_steps}
    return values
