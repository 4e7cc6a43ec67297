"""Checks exported models against ONNX Runtime, and that an input's bits never change.

    python check_models.py FOLDER/*.onnx

It prints a hash of each model's results, which must be the same under each UNSNAG_ISA but the portable one.
"""

import hashlib
import sys
from pathlib import Path
from typing import Any

from model_inputs import Feeds, distance, feeds, onnx_runtime

# isort: split
import numpy as np
import unsnag

TOLERANCE = 1e-3
# A batch, the new tokens, and those in a cache.
SIZES = [(1, 1, 9), (1, 16, 0), (3, 7, 2), (2, 300, 40)]


def padded(session: Any, given: Feeds, before: int, after: int) -> Feeds:
    """With more tokens, which the mask hides. Only a model that takes positions can have some before."""
    noise = feeds(session, len(given["input_ids"]), before + after)
    noise["attention_mask"][:] = 0
    tokens = {name: it for name, it in given.items() if it.ndim == 2}
    parts = {
        name: [noise[name][:, :before], it, noise[name][:, before:]] for name, it in tokens.items()
    }
    return given | {name: np.concatenate(it, axis=1) for name, it in parts.items()}


def changes_of_bits(session: Any, given: Feeds, is_fresh: bool) -> list[str]:
    """The ways of running these inputs that change their first output."""
    wanted, threads = session.run(None, given)[0], unsnag.get_num_threads()
    alone = session.run(None, {name: it[-1:] for name, it in given.items()})[0]
    results = {"alone": (alone, wanted[-1:])}
    unsnag.set_num_threads(1)
    results["one thread"] = session.run(None, given)[0], wanted
    unsnag.set_num_threads(threads)
    if "attention_mask" in given and is_fresh:
        before, length = 5 * ("position_ids" in given), given["input_ids"].shape[1]
        longer = session.run(None, padded(session, given, before, 21))[0]
        results["padded"] = longer[:, before : before + length], wanted
    return [name for name, (got, it) in results.items() if got.tobytes() != it.tobytes()]


def check(path: Path) -> bool:
    ours, theirs = unsnag.InferenceSession(path), onnx_runtime(path)
    # Dynamic quantisation looks at the whole batch, and rounds one way or another at the least change.
    exact = onnx_runtime(path.with_name("minilm.onnx")) if path.stem == "minilm-int8" else theirs
    errors, changes, digest = [], set(), hashlib.sha256()
    for batch, length, past in SIZES:
        given = feeds(
            ours, batch, length, past * any("past" in it.name for it in ours.get_inputs())
        )
        got, wanted = ours.run(None, given), exact.run(None, given)
        errors.append(max(map(distance, got, wanted)))
        digest.update(got[0].tobytes())
        if exact is theirs:
            is_fresh = all(it.size == 0 for name, it in given.items() if "past" in name)
            changes.update(changes_of_bits(ours, given, is_fresh))
        else:
            errors[-1] /= distance(theirs.run(None, given)[0], wanted[0])
    kind = "of the norm" if exact is theirs else "times ONNX Runtime's distance from f32"
    changed = f"; bits change: {sorted(changes)}" if changes else ""
    print(
        f"{path.name}: {max(errors):.3g} {kind}; hash {digest.hexdigest()[:12]}{changed}",
        flush=True,
    )
    return max(errors) <= (TOLERANCE if exact is theirs else 1.1) and not changes


if __name__ == "__main__":
    failed = [name for name in sys.argv[1:] if not check(Path(name))]
    sys.exit(f"These fail: {failed}" if failed else 0)
