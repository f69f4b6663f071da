"""Fit a peer's iALS and time it, in the peers' environment. `benchmarks.ials_speed` runs this.

It reads the training matrix from FOLDER, writes the vectors there, and prints its seconds as JSON.
"""

import argparse
import json
import os
import time
from pathlib import Path

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

THREADS = int(os.environ["OMP_NUM_THREADS"])


def fit_irspack(matrix, settings):
    """Its loss and penalty are those of recmill, so the settings carry over as they are."""
    from irspack import IALSRecommender

    model = IALSRecommender(
        matrix,
        n_components=settings.dimension,
        alpha0=settings.unobserved_weight,
        reg=settings.regularization,
        max_cg_steps=settings.steps,
        train_epochs=settings.iterations,
        n_threads=THREADS,
    )
    started = time.perf_counter()
    model.learn()
    return {"fit": time.perf_counter() - started}, model.get_user_embedding(), model.get_item_embedding()


def fit_implicit(matrix, settings):
    """It has one penalty for all rows, which is set to the mean of recmill's two sides."""
    from implicit.cpu.als import AlternatingLeastSquares

    penalty = np.mean(
        [
            matrix.sum() / rows + settings.unobserved_weight * columns
            for rows, columns in (matrix.shape, matrix.shape[::-1])
        ]
    )
    # implicit asks for a BLAS of one thread, since it has threads of its own.
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(
            factors=settings.dimension,
            regularization=settings.regularization * penalty / settings.unobserved_weight,
            alpha=1 + 1 / settings.unobserved_weight,
            iterations=settings.iterations,
            num_threads=THREADS,
            random_state=0,
        )
        model.cg_steps = settings.steps
        started = time.perf_counter()
        model.fit(matrix, show_progress=False)
    seconds = {"fit": time.perf_counter() - started}
    if settings.top:
        # Ranking is a matrix product, for which BLAS gets all threads back.
        started = time.perf_counter()
        model.recommend(np.arange(matrix.shape[0]), matrix, N=settings.top)
        seconds["top"] = time.perf_counter() - started
    return seconds, model.user_factors, model.item_factors


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("library", choices=["irspack", "implicit"])
    for name in ("dimension", "iterations", "steps", "top"):
        parser.add_argument(f"--{name}", type=int, default=0)
    for name in ("unobserved-weight", "regularization"):
        parser.add_argument(f"--{name}", type=float, required=True)
    settings = parser.parse_args()
    fit = fit_irspack if settings.library == "irspack" else fit_implicit
    seconds, users, items = fit(sparse.csr_matrix(sparse.load_npz(settings.folder / "train.npz")), settings)
    np.savez(settings.folder / "vectors.npz", users=users, items=items)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
