"""What the commands give out.

`scorecard` and `fit_summary` are results as plain values, which `--json` prints, and as text.
`predictions` adds columns to a table, and `workbook` sets its neighbours beside it.
"""
