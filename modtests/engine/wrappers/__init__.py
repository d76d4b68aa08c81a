"""A module inside what training and deployment put round it."""
