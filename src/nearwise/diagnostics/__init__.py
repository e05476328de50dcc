"""Functions of a fitted model that say whether to trust it. None of them changes the data.

`audit` judges the training rows, and `explain` a prediction, with the audit's view of its
neighbours. `leaks` looks for what would flatter the scores. `importance` and `shapley` rescore the
`scored_rows` with a column shuffled or rows left out, and `stress` refits on spoiled data.
"""
