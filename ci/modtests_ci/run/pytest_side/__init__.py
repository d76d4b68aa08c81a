"""The processes that the supervisor starts: fork servers, the controller and the workers."""
