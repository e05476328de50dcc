"""Servers of one `TableModel`. Only the commands that start them import this package.

`guards` has every rule on who may ask, and how much. `rows` reads a request's cells, `service`
answers, and `openapi` describes it.
"""
