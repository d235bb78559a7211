"""Covariances and standard errors of the metrics' values.

A covariance table has the `CELL` columns, `model`, `other`, `metric` and `covariance`: that of the two models' values.
Its rows with `model` equal to `other` hold variances.
"""

import math
from collections.abc import Mapping, Sequence

import polars as pl

from recoeval.statistics.moments import CELL, Moments

COVARIANCE_KEYS = (*CELL, "model", "other", "metric")
# The relative step of the central differences that approximate a formula's gradient.
_GRADIENT_STEP = 1e-5
# A sum below this fraction of its terms' magnitudes is within the gradient's error.
_CANCELLATION_TOLERANCE = 10 * _GRADIENT_STEP**2


def compute_mean_covariances(moments: Moments) -> pl.DataFrame:
    """Return the covariance table of the metrics that are means over users. A covariance is null for a single user."""
    rows = moments.comoments.filter(pl.col("term") == pl.col("other_term"))
    return rows.select(*CELL, "model", "other", metric="term", covariance=_build_covariance_of_means())


def compute_formula_covariances(
    moments: Moments, cells: pl.DataFrame, formulas: Mapping[str, pl.Expr], terms: Mapping[str, Sequence[str]]
) -> pl.DataFrame:
    """Return the covariance table of the metrics that are functions of several means, by the delta method.

    Args:
        moments: The co-moments of the terms.
        cells: One row per cell and model, with each term's mean as a column.
        formulas: By metric, its value as an expression over `cells`.
        terms: By metric, the terms whose means its formula uses.
    """
    gradients = pl.concat(
        cells.select(
            *CELL, "model", metric=pl.lit(metric), term=pl.lit(term), gradient=_compute_gradient(cells, formula, term)
        )
        for metric, formula in formulas.items()
        for term in terms[metric]
    )
    other_gradients = gradients.rename({"model": "other", "term": "other_term", "gradient": "other_gradient"})
    rows = moments.comoments.join(gradients, on=[*CELL, "model", "term"], nulls_equal=True, maintain_order="left")
    rows = rows.join(
        other_gradients, on=[*CELL, "other", "other_term", "metric"], nulls_equal=True, maintain_order="left"
    )
    contributions = pl.col("gradient") * pl.col("other_gradient") * _build_covariance_of_means()
    # The contributions cancel for a ratio that is the same for all users, and its covariance must be exactly 0.
    is_nonzero = contributions.sum().abs() > _CANCELLATION_TOLERANCE * contributions.abs().sum()
    covariance = pl.when(pl.col("users").first() > 1).then(contributions.sum() * is_nonzero)
    return rows.group_by(COVARIANCE_KEYS).agg(covariance=covariance)


def recover_covariances(differences: pl.DataFrame) -> pl.DataFrame:
    """Return the covariance table of each model with the baseline, from rows with the `DIFFERENCE_COLUMNS`."""
    covariance = pl.col("covariance") + pl.col("baseline_std_error") ** 2
    return differences.select(*CELL, "model", other="baseline", metric="metric", covariance=covariance)


def scale_covariances(covariances: pl.DataFrame, factors: pl.DataFrame) -> pl.DataFrame:
    """Scale the overall rows of a covariance table, so that each model's standard errors grow by its factor.

    Args:
        covariances: A covariance table. The rows of segments are not scaled.
        factors: Rows with `model`, `window` and `std_error_factor`. Several dates' factors are averaged, and a
            missing one is 1.
    """
    mean_factors = factors.group_by("model", "window").agg(factor=pl.mean("std_error_factor"))
    for model_column in ("model", "other"):
        rows = covariances.join(
            mean_factors.rename({"model": model_column}), on=[model_column, "window"], how="left", maintain_order="left"
        )
        factor = pl.when(by="").then("factor").fill_null(1.0)
        covariances = rows.with_columns(pl.col("covariance") * factor).drop("factor")
    return covariances


def add_std_errors(values: pl.DataFrame, covariances: pl.DataFrame) -> pl.DataFrame:
    """Add `std_error` to rows keyed by cell, model and metric. It is null where `covariances` has no variance."""
    variances = covariances.filter(pl.col("model") == pl.col("other"))
    std_errors = variances.select(*CELL, "model", "metric", std_error=pl.col("covariance").clip(0).sqrt())
    return values.join(std_errors, on=[*CELL, "model", "metric"], how="left", nulls_equal=True, maintain_order="left")


def _build_covariance_of_means() -> pl.Expr:
    """Return the covariance of two weighted means, as an expression over `Moments.comoments`."""
    weight_product = pl.col("weight") * pl.col("other_weight")
    pair_weight_sum = pl.col("pair_weight_sum")
    # Deviations from the sample mean are too small. With equal weights this is Bessel's correction, n / (n - 1).
    bias_correction = pair_weight_sum / (
        pair_weight_sum
        - 2 * pl.col("pair_weight_three_halves_sum") / weight_product.sqrt()
        + pair_weight_sum**2 / weight_product
    )
    return pl.when(pl.col("users") > 1).then(pl.col("deviation_product_sum") / weight_product * bias_correction)


def _compute_gradient(cells: pl.DataFrame, formula: pl.Expr, term: str) -> pl.Series:
    """Return the derivative of `formula` by the column `term` in each row, or 0 where it is undefined."""
    step = _GRADIENT_STEP * cells[term].abs().clip(1e-9)
    upper_values = cells.with_columns(cells[term] + step).select(formula).to_series()
    lower_values = cells.with_columns(cells[term] - step).select(formula).to_series()
    return ((upper_values - lower_values) / (2 * step)).replace([math.inf, -math.inf], 0.0).fill_nan(0.0)
