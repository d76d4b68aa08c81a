"""From a case to a module and its inputs, and looking into both."""
