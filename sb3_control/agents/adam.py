"""Torch's fused Adam, without the sorting of tensors that its ``step`` does anew each time."""

import inspect
from typing import Any

import torch

_SPECIAL = ("amsgrad", "maximize", "capturable", "differentiable", "decoupled_weight_decay")


class Adam(torch.optim.Adam):
    def step(self, closure: Any = None) -> Any:
        if closure is not None or not all(map(self._is_usual, self.param_groups)):
            with torch.no_grad():  # torch's wrappers of its own step would run the hooks a second time
                return inspect.unwrap(torch.optim.Adam.step)(self, closure)
        for group in self.param_groups:
            states = [self.state[weight] for weight in group["params"]]
            steps = [state["step"] for state in states]
            with torch.no_grad():
                torch._foreach_add_(steps, 1)
                torch._fused_adam_(
                    group["params"],
                    [weight.grad for weight in group["params"]],
                    [state["exp_avg"] for state in states],
                    [state["exp_avg_sq"] for state in states],
                    [],
                    steps,
                    lr=group["lr"],
                    beta1=group["betas"][0],
                    beta2=group["betas"][1],
                    weight_decay=group["weight_decay"],
                    eps=group["eps"],
                    amsgrad=False,
                    maximize=False,
                )
        return None

    def _is_usual(self, group: dict[str, Any]) -> bool:
        is_under_way = all(weight.grad is not None and weight in self.state for weight in group["params"])
        return is_under_way and group["fused"] and not any(map(group.get, _SPECIAL))
