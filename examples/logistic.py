"""Fit a logistic regression by gradient descent on a Zarr array, and compare it with scikit-learn's.

The array has one row for each sample. Its last column is the label, 0 or 1, and the others are features. With no path,
the breast cancer data that come with scikit-learn are written to a temporary Zarr array. Each step reads the array
twice: once for the predictions, and once for the gradient.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import zarr

import lazyops as xp

MOST_COMPARED = 10**7
"""scikit-learn needs the data in memory, so a larger array than this is not compared."""


def write_sample(path: Path) -> Path:
    from sklearn.datasets import load_breast_cancer

    zarr.create_array(path, data=np.column_stack(load_breast_cancer(return_X_y=True)), chunks=(128, 31))
    return path


def describe(table: xp.Array) -> tuple[np.ndarray, np.ndarray]:
    """Check the data, and return the mean and the deviation of each feature."""
    if table.ndim != 2 or table.shape[0] < 1 or table.shape[1] < 2:
        raise ValueError(f"expected rows of features and a label, not shape {table.shape}")
    features, labels = table[:, :-1], table[:, -1]
    mean, deviation, binary = xp.compute(
        xp.mean(features, axis=0), xp.std(features, axis=0), xp.all((labels == 0) | (labels == 1))
    )
    if not binary:
        raise ValueError("the last column must hold only 0 and 1")
    if not np.isfinite(mean).all():
        raise ValueError(f"column {np.argmin(np.isfinite(mean))} holds NaN or an infinity")
    return mean, np.where(deviation == 0, 1, deviation)


def fit(
    table: xp.Array, mean: np.ndarray, deviation: np.ndarray, penalty: float, most_steps: int
) -> tuple[np.ndarray, int]:
    """Return the weights of the standardised features, then the intercept; and the number of steps taken."""
    count, width = table.shape
    is_feature = np.arange(width) < width - 1
    # With the labels replaced by ones, the last weight is the intercept, and one pass over the table serves for both.
    design = xp.where(is_feature, (table - np.append(mean, 0)) / np.append(deviation, 1), 1.0)
    labels = table[:, -1].persist()

    def loss(weights: xp.Array) -> xp.Array:
        logits = design @ weights
        misfit = xp.sum(xp.transform("softplus", logits) - labels * logits)
        return (misfit + penalty / 2 * xp.sum(weights[:-1] ** 2)) / count

    current = xp.placeholder((width,), xp.float64)
    evaluate = xp.function([current], xp.value_and_grad(loss)(current))

    weights, rate = np.zeros(width), 1.0
    value, gradient = xp.compute(*evaluate(weights))
    recent = [value]
    for step in range(1, most_steps + 1):
        if np.abs(gradient).max() < 1e-9:
            return weights, step
        move = -rate * gradient
        value, following = xp.compute(*evaluate(weights + move))
        if not value <= max(recent[-10:]):  # It overshot.
            rate /= 2
            continue
        if (curvature := move @ (following - gradient)) > 0:
            rate = move @ move / curvature  # Barzilai and Borwein's step length.
        weights, gradient = weights + move, following
        recent.append(value)
    raise ValueError(f"the fit has not converged in {most_steps} steps; raise --steps or --penalty")


def reference(table: np.ndarray, mean: np.ndarray, deviation: np.ndarray, penalty: float) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression

    # The penalty's parameter has two names among scikit-learn's versions. Dividing the loss by it has the same minimum.
    model = LogisticRegression(solver="newton-cholesky", tol=1e-10)
    model.fit((table[:, :-1] - mean) / deviation, table[:, -1], sample_weight=np.full(len(table), 1 / penalty))
    return np.append(model.coef_, model.intercept_)


def run(path: Path, penalty: float, most_steps: int) -> None:
    if not penalty > 0:
        raise ValueError(f"--penalty must be positive, not {penalty}")
    table = xp.astype(xp.from_zarr(path), xp.float64)
    mean, deviation = describe(table)
    weights, steps = fit(table, mean, deviation, penalty, most_steps)
    print(f"Converged in {steps} steps.\nWeights of the standardised features:\n{weights[:-1].round(4)}")
    print(f"Intercept: {weights[-1]:.4f}")
    if table.size <= MOST_COMPARED:
        difference = np.abs(weights - reference(table.compute(), mean, deviation, penalty)).max()
        print(f"Largest difference from scikit-learn: {difference:.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", type=Path, help="a Zarr array of features, with labels in its last column")
    parser.add_argument("--penalty", type=float, default=1.0, help="the weight of the L2 penalty, 1 / C (default: 1)")
    parser.add_argument("--steps", type=int, default=2000, help="the most steps to take (default: 2000)")
    arguments = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as folder:
            run(arguments.path or write_sample(Path(folder) / "sample.zarr"), arguments.penalty, arguments.steps)
    except (xp.LazyopsError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
