//! Whole apps through moves, holds and deletions: their data, dependencies and budgets.
