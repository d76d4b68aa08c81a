"""The same case at other sizes, in other layouts, on other values and called in other ways."""
