"""Cases from the calls that existing code makes. Importing this package does not import torch."""
