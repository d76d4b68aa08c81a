"""What passes between the supervisor and the pytest side: messages, sockets and stack files."""
