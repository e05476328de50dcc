"""What search can do for a table that has no target.

`tables` reads it, `metrics` translates scikit-learn's distances, `rows` finds neighbours,
`outlier_factor` scores outliers, and `imputing` fills gaps, which `filled_tables` writes back.
"""
