"""The names of the columns that the kit adds to a table, which the statistics also look for."""

COST_COLUMN = "task_cost"
SOURCE_COLUMN = "task_source"
FOLDER_COLUMN = "task_folder"
OVERRIDE = "override"  # in SOURCE_COLUMN

# Those of `plan.labels`
GOLD = "gold"
GOLD_UNIT = "gold_unit"
GOLD_BY = "gold_by"
GOLD_TIME = "gold_time"
GOLD_IS_RANDOM = "gold_is_random"
