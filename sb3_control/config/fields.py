"""These are the types and building blocks of every option."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from .roles import Role
from .tree import Tree


def _no_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("should be a range [low,high]")
    return bounds


def _checkpoint_name(name: str) -> str:
    if not re.fullmatch(r"best|last|step-\d{1,12}", name):
        raise ValueError("should be best, last, or a kept checkpoint such as step-000000010240")
    return name


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_no_flag)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
Range = Annotated[tuple[Number, Number], AfterValidator(_ordered)]
PositiveRange = Annotated[tuple[Positive, Positive], AfterValidator(_ordered)]
FLOAT32 = Field(le=1e38)  # Torch refuses a larger bound.
Whole = Annotated[int, BeforeValidator(_no_flag)]
Count = Annotated[Whole, Field(ge=1)]
Natural = Annotated[Whole, Field(ge=0)]
Size = Annotated[Count, Field(lt=2**31)]
Arch = Annotated[list[Count], Field(max_length=100)]
Seed = Annotated[Natural, Field(lt=2**31)]
Text = Annotated[str, Field(min_length=1)]
Which = Annotated[str, AfterValidator(_checkpoint_name)]
Activation = Literal["relu", "leaky_relu", "tanh", "elu", "gelu", "silu"]


def option(default: object, description: str, roles: Role | None = None, **limits: Any) -> Any:
    field = Field(default, description=description, **limits)
    if roles:
        field.metadata.append(roles)
    return field


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Code(Section):
    """This is a class or function of the user's, by its dotted name, with its arguments beside it."""

    model_config = ConfigDict(extra="allow", serialize_by_alias=True)

    target: Text = Field(alias="_target_")

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, value: object) -> object:
        if isinstance(value, dict) and "_target_" not in value:
            raise ValueError("each needs a _target_, as in {_target_: my_module.MyClass}")
        return {"_target_": value} if isinstance(value, str) else value

    @property
    def arguments(self) -> Tree:
        return self.model_extra or {}
