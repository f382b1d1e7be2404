"""Estimates what a task would cost: from what it and its like have cost, or else from its prompt's size."""

import math
from contextlib import suppress
from itertools import chain

from orchestrate_kit.agent.attachments import is_media
from orchestrate_kit.core import fan_outs
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.spec import label_of
from orchestrate_kit.engine.inputs.inputs import Inputs
from orchestrate_kit.engine.state.context import RunContext
from orchestrate_kit.models.prices import Pricing
from orchestrate_kit.models.sizes import CHARACTERS_PER_TOKEN, HIDDEN_TOKENS
from orchestrate_kit.values.text import as_text

REPLY_TOKENS = (100, 3000)  # thinking included
VERDICT_TOKENS = (50, 600)
EARLIER_REPLY_CHARACTERS = 1000
MEASURED_RANGE = (0.8, 1.3)


class Costing:
    def __init__(self, context: RunContext) -> None:
        self._state = context.state
        self.unpriced: set[str] = set()  # the models that would be called and have no known price
        self.unmeasured: dict[str, None] = {}  # the tasks whose code calls models, and whose like has not run yet

    def estimate(self, inputs: Inputs, only_checks: bool = False) -> tuple[float, float, bool]:
        """The low and high cost in dollars, and whether they rest on measurement. An unknown cost is NaN."""
        ledger, is_agent = self._state.ledger, inputs.kind.calls_model and not only_checks
        is_code = inputs.spec.code_calls_models and not only_checks
        try:
            models = inputs.models if is_agent or is_code else []
        except PlanError:  # a result that is not known yet chooses the model
            self.unpriced.update(inputs.spec.model_names)
            return math.nan, math.nan, False
        label = label_of(models if is_code else models[:1])
        models += [self._state.model("judge")] if inputs.spec.success else []
        if unpriced := {model.id for model in models if not Pricing(model, self._state.settings).is_known}:
            self.unpriced |= unpriced
            return math.nan, math.nan, False
        if label and (mean := ledger.typical.mean(inputs.task.definition, label, ledger.is_rehearsal)):
            return mean * MEASURED_RANGE[0], mean * MEASURED_RANGE[1], True
        if is_code:
            self.unmeasured[fan_outs.peer_group(inputs.task.definition)[0]] = None
        return *self._by_size(inputs, is_agent), False

    def _by_size(self, inputs: Inputs, is_agent: bool) -> tuple[float, float]:
        spec, low, high = inputs.spec, 0.0, 0.0
        calls = [(inputs.models[0], REPLY_TOKENS)] if is_agent else []
        if spec.success.strip():
            calls.append((self._state.model("judge"), VERDICT_TOKENS))
        prompt = HIDDEN_TOKENS * (not spec.bare) + round(_characters(inputs) / CHARACTERS_PER_TOKEN) if calls else 0
        for model, (fewest, most) in calls:
            pricing = Pricing(model, self._state.settings, spec.batch)
            low += pricing.plain(prompt, min(fewest, spec.max_tokens))
            high += pricing.plain(prompt, min(most, spec.max_tokens))
        return low, high


def _characters(inputs: Inputs) -> int:
    """About how many characters the task's first request holds."""
    with suppress(Exception):  # its inputs may be stand-ins, which a template cannot use
        attached = (as_text(given.load()) for given in inputs.attached.values())
        files = sum(path.stat().st_size // (10 if is_media(path) else 1) for path in inputs.files.values())
        texts = [inputs.prompt, inputs.plan_context, inputs.system or "", *chain(*inputs.examples), *attached]
        files += _characters(inputs.earlier) + EARLIER_REPLY_CHARACTERS if inputs.earlier else 0
        return files + sum(map(len, texts)) + sum(len(goal) for _, goal in inputs.goals)
    return len(inputs.spec.prompt or "")
