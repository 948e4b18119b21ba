"""A load that proves itself. The library decides which rules to try, and this loads and runs the module with each."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

from tensorkeep import _arguments, _commit, _native, _rotary, _tracing
from tensorkeep._errors import warn
from tensorkeep._planning import MismatchError, Planner, Report, mismatch
from tensorkeep._rules import Rules

Warn = Callable[[Iterable[str]], None]


def load(
    planner: Planner,
    reference: _native.Trace,
    run: Callable[..., Any] | None,
    load_with: Callable[[Planner, Warn], Report],
) -> Report:
    module, state = planner.root, planner.state

    def with_rules(rules: _native.Rules) -> Planner:
        ruled = dataclasses.replace(state, checkpoint=state.checkpoint.apply(rules))
        return dataclasses.replace(planner, state=ruled)

    def forward() -> Any:
        args, kwargs = _arguments.for_module(reference, module)
        return run(module, *args, **kwargs) if run else _arguments.call(module, args, kwargs)

    def trial(rules: _native.Rules) -> _native.Trace | None:
        try:
            load_with(with_rules(rules), lambda _: None)
            return _tracing.record(module, reference, forward)
        except MismatchError:
            return None
        finally:
            restore()

    restore = _commit.backup(module)
    options = dataclasses.replace(planner.options, own_rotary=_rotary.order_of(module))
    verdict = reference.search(state.checkpoint, planner.slots, options, trial)
    comparison = verdict["comparison"] and _tracing.Comparison._of(verdict["comparison"])
    final = with_rules(verdict["rules"])
    if not verdict["is_proven"]:
        # If the checkpoint fits in no way, planning raises with the reasons.
        raise mismatch(dataclasses.replace(final.plan().report, ok=False, text=verdict["text"], comparison=comparison))

    report = load_with(final, warn)
    text, found = f"{verdict['text']}\n{report.text}", Rules._of(verdict["rules"])
    if found:
        text += "\n      ".join(["\nthese rules were found and applied:\n  Rules()", *found._native.calls()])
    grounds = dict.fromkeys(report.applied, "checked")
    changes: dict[str, Any] = {"text": text, "grounds": grounds, "inferred": found + report.inferred}
    return dataclasses.replace(report, comparison=comparison, **changes)
