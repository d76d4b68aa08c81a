"""The frozen records that pass from stage to stage, and the files that hold them.

plan.json (`plan`) -> a shard's results.jsonl (`journal`) -> summary.json (`summary`)
"""
