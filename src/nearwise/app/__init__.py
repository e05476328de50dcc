"""The two servers. Only the commands that start them import this package.

`guards` has every rule on who may ask, and how much.

In `nearwise serve`, `rows` reads a request's cells, `service` answers, and `openapi` describes it.

In `nearwise app`, `pages` serves `static/`, which has a module for each screen. The page's requests
become `commands`, which a `worker` runs in the `workspace`, and `results` words what they return.
"""
