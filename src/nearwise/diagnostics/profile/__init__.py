"""What the prediction would be under other settings, and which settings are best.

`support` says where the data are, `profiler` predicts settings in batches, `curves` moves one
column at a time, and `optimum` searches them all.
"""
