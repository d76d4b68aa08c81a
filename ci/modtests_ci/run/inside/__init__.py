"""What runs inside the pytest processes of a shard: its controller and its workers."""
