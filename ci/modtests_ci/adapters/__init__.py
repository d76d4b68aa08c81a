"""All that we use of other libraries beyond their public interface, in one module a library."""
